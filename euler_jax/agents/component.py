"""The base of agents and their plug-ins: frozen dataclasses that are also pytrees."""

import dataclasses
import functools
import inspect
import re
from abc import ABC
from collections.abc import Hashable
from typing import Any, ClassVar, Self, dataclass_transform

import jax

from euler_jax import checks
from euler_jax.agents import identity
from euler_jax.mdp.names import label_with_options


@dataclasses.dataclass(frozen=True)
class _Static:
    """The options that a compiled program takes as fixed. JAX compares two of these by their keys alone."""

    values: dict[str, Any] = dataclasses.field(compare=False)
    key: Hashable


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component(ABC):
    """Subclass it and annotate the options, as for a dataclass. They are keyword-only.

    Options annotated `float` are pytree leaves, so a grid over them compiles once; inside a formula they are arrays.
    Options that hold another component are subtrees. All others are static, as is any attribute that
    `__post_init__` sets. A subclass gives an option a new default by setting it, with or without an annotation.

    `name` is the class's name in snake case, unless the class sets it.
    """

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = snake_case(cls.__name__)
        cls.__annotations__ = _overridden(cls) | inspect.get_annotations(cls)
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False)
        generated = cls.__init__

        @functools.wraps(generated)
        def checked(self: Self, *args: Any, **options: Any) -> None:
            checks.options(cls.name, options, [field.name for field in dataclasses.fields(cls)])
            for name, value in options.items():
                if name not in cls._numbers():
                    checks.readable(name, value)
            generated(self, *args, **options)
            self._set(**{name: checks.option(name, getattr(self, name)) for name in cls._numbers()})
            self._validate()

        cls.__init__ = checked  # type: ignore[method-assign]
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Component) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    @property
    def options(self) -> dict[str, Any]:
        """Every option by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def label(self) -> str:
        """The name, and the options that differ from their defaults."""

        def shown(value: Any) -> Any:
            if isinstance(value, Component):
                return value.label
            return identity.described(value) if identity.holds_array(value) else value

        for name, value in self.options.items():
            checks.readable(name, value)
        defaults = {field.name: shown(field.default) for field in dataclasses.fields(self)}
        return label_with_options(self.name, {key: shown(value) for key, value in self.options.items()}, defaults)

    def _validate(self) -> None:  # noqa: B027 (most components have nothing to check)  # noqa: B027 (most components have nothing to check)
        """Check what a base class requires. It runs after `__post_init__`, which a subclass may have replaced."""

    def _attributes(self) -> dict[str, Any]:
        """Return what the object holds beside its options. Cached properties follow from those, and are left out."""
        kind, options = type(self), self.options
        return {
            name: value
            for name, value in vars(self).items()
            if name not in options and not isinstance(getattr(kind, name, None), functools.cached_property)
        }

    def _key(self) -> Hashable:
        return type(self), identity.key(self.options | self._attributes())

    def _set(self, **values: Any) -> None:
        """Replace options while the object is being built."""
        vars(self).update(values)

    @classmethod
    def _numbers(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.type in (float, "float")]

    def _flatten(self) -> tuple[list[Any], Any]:
        options, numbers = self.options | self._attributes(), self._numbers()
        traced = tuple(key for key, value in options.items() if key in numbers or isinstance(value, Component))
        return [options.pop(key) for key in traced], (traced, _Static(options, identity.key(options)))

    @classmethod
    def _unflatten(cls, layout: Any, leaves: Any) -> Self:
        traced, static = layout
        component = object.__new__(cls)  # not through __init__, whose checks cannot read traced values
        component._set(**dict(zip(traced, leaves, strict=True)), **static.values)
        return component


def snake_case(name: str) -> str:
    """Convert a class name such as StrongEuler to strong_euler."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _overridden(kind: type) -> dict[str, Any]:
    """Return the types of the inherited options that a class or its mixin sets anew, which a dataclass would miss."""
    bases = (base for base in reversed(kind.__mro__[1:]) if dataclasses.is_dataclass(base))
    inherited = {field.name: field for base in bases for field in dataclasses.fields(base)}
    return {
        name: field.type
        for name, field in inherited.items()
        if name in vars(kind)
        or (field.default is not dataclasses.MISSING and getattr(kind, name, field.default) is not field.default)
    }
