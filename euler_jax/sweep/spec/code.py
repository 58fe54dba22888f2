"""A user's own code, named by its import path, and a hash of its source."""

import ast
import hashlib
import importlib
import importlib.util
import pkgutil
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io import SUFFIXES

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_LIBRARIES = [
    Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
]
_imported: dict[str, str] = {}  # each module's hash when it was last imported from here
_hashed: dict[str, str] = {}  # each file's text when it was last hashed


class _AsHashed(SourceFileLoader):
    """Imports a module from the text that was hashed. Bytecode misses an edit of equal size within a second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(_hashed[self.path], self.path, "exec", dont_inherit=True)

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = [finder for finder in sys.meta_path if finder is not cls]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.origin in _hashed:
            spec.loader = cls(name, spec.origin)
        return spec

    @classmethod
    @contextmanager
    def installed(cls) -> Iterator[None]:
        sys.meta_path.insert(0, cls)
        try:
            yield
        finally:
            sys.meta_path.remove(cls)


def is_import_path(name: str) -> bool:
    """Whether a name is `module:Thing` or `module.Thing`."""
    return bool(re.fullmatch(rf"{_DOTTED}[:.]{_DOTTED}", name)) and Path(name).suffix.lower() not in SUFFIXES


@contextmanager
def importable(base: Path) -> Iterator[None]:
    """Let modules beside the spec, or in the working directory, be imported."""
    folders = [str(base.absolute()), str(Path.cwd())]
    sys.path[:0] = folders
    importlib.invalidate_caches()
    try:
        with _AsHashed.installed():  # for the modules that a user's functions import when they are called
            yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def load(path: str) -> tuple[Any, str]:
    """What an import path names, and a hash of its module and of the user's other modules that this one imports.

    Modules that may have been edited since their import are imported anew, so the code that runs is the code hashed.
    """
    module, _, attribute = path.partition(":") if ":" in path else path.rpartition(".")
    if module == "__main__":
        raise InputError(f"{path} is in a script or notebook, which cannot be imported; move it to a module")
    if _locate(module) is None:
        raise InputError(
            f"there is no module {module!r} beside the spec, in the working directory or installed; "
            "write an import path as module:Name, without .py"
        )
    try:
        sources = _sources(module)
        digest = hashlib.sha256(ascii(sorted((name, text) for name, (_, text) in sources.items())).encode()).hexdigest()
        own = {name: source for name, source in sources.items() if not _is_library(source[0])}
        _hashed.update({str(file): text for file, text in own.values()})
        loaders = (getattr(sys.modules[name], "__loader__", None) for name in own if name in sys.modules)
        if _imported.get(module) != digest or not all(isinstance(loader, _AsHashed) for loader in loaders):
            for name in own:
                sys.modules.pop(name, None)
        with _AsHashed.installed():
            found = importlib.import_module(module)
    except Exception as error:  # a user's module may raise anything
        raise InputError(f"importing {module} failed with {type(error).__name__}: {error}") from error
    _imported[module] = digest
    for name in attribute.split("."):
        if not hasattr(found, name):
            near = checks.nearest(name, dir(found))
            raise InputError(f"{module} has no {name!r}" + (f"; did you mean {near!r}?" if near else ""))
        found = getattr(found, name)
    return found, digest


def _sources(module: str) -> dict[str, tuple[Path, str]]:
    """The file and text of each module that it needs, short of other installed packages and of this one."""
    sources, waiting, seen = {}, [module], set()
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in ("", "euler_jax", "__main__"):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        spec = _locate(name)
        if spec is None or not spec.has_location or (file := Path(str(spec.origin))).suffix != ".py":
            continue
        if package == module.partition(".")[0] or not _is_library(file):
            text = importlib.util.decode_source(file.read_bytes())
            sources[name] = file, text
            waiting += _imports(ast.parse(text, file), spec.parent)
    return sources


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    """Every name that a module's import statements could make a module of."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _locate(name: str) -> ModuleSpec | None:
    """Where a module is now, whatever has been imported before. It runs no code."""
    if "." not in name:
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    parent = _locate(name.rpartition(".")[0])
    finders = filter(None, map(pkgutil.get_importer, (parent and parent.submodule_search_locations) or ()))
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


def _is_library(file: Path) -> bool:
    return any(file.resolve().is_relative_to(folder) for folder in _LIBRARIES)
