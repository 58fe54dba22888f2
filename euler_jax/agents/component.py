"""The base of agents and their plug-ins: frozen dataclasses that are also pytrees."""

import dataclasses
import functools
import re
from abc import ABC
from typing import Any, ClassVar, Self, dataclass_transform

import jax

from euler_jax import checks, naming


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component(ABC):
    """Subclass it and annotate the options, as for a dataclass. They are keyword-only.

    Options annotated `float` are pytree leaves, so a grid over them compiles once; inside a formula they are arrays.
    Options that hold another component are subtrees. All others are static and must be hashable.

    `name` is the class's name in snake case, unless the class sets it.
    """

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        dataclasses.dataclass(cls, frozen=True, kw_only=True)
        generated = cls.__init__

        @functools.wraps(generated)
        def checked(self: Self, *args: Any, **options: Any) -> None:
            checks.options(cls.name, options, [field.name for field in dataclasses.fields(cls)])
            generated(self, *args, **options)
            self._set(**{name: checks.real(name, getattr(self, name)) for name in cls._numbers()})

        cls.__init__ = checked  # type: ignore[method-assign]
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    @property
    def options(self) -> dict[str, Any]:
        """Every option by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def label(self) -> str:
        """The name, and the options that differ from their defaults."""

        def shown(value: Any) -> Any:
            return value.label if isinstance(value, Component) else value

        defaults = {field.name: shown(field.default) for field in dataclasses.fields(self)}
        return naming.label(self.name, {key: shown(value) for key, value in self.options.items()}, defaults)

    def _set(self, **values: Any) -> None:
        """Replace options while the object is being built."""
        vars(self).update(values)

    @classmethod
    def _numbers(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.type in (float, "float")]

    def _flatten(self) -> tuple[list[Any], Any]:
        options, numbers = self.options, self._numbers()
        traced = tuple(key for key, value in options.items() if key in numbers or isinstance(value, Component))
        return [options.pop(key) for key in traced], (traced, tuple(options.items()))

    @classmethod
    def _unflatten(cls, layout: Any, leaves: Any) -> Self:
        traced, static = layout
        component = object.__new__(cls)  # not through __init__, whose checks cannot read traced values
        component._set(**dict(zip(traced, leaves, strict=True)), **dict(static))
        return component
