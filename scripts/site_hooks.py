"""MkDocs hooks that add the README, the changelog and the API reference to the site, and typeset its equations."""

import dataclasses
import html
import importlib
import re
from pathlib import Path
from typing import Any

import griffe
from latex2mathml import converter
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
SUBPACKAGES = ("agents", "envs", "stats", "plots", "sweep", "core")
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


class ApiDetails(griffe.Extension):
    """Gives mkdocstrings what it cannot learn by reading the source."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Mark each example as a doctest, which mkdocstrings does only under the plural heading."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """Show that a random family returns one model. Its source builds a batch, which its decorator unpacks."""
        if any(decorator.callable_path.endswith(".random_family") for decorator in func.decorators):
            func.returns = "MDP"

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Add the constructor of an agent, whose base class turns it into a dataclass at run time."""
        if not cls.path.startswith("euler_jax.agents."):
            return
        real = griffe.dynamic_import(cls.path)
        if dataclasses.is_dataclass(real) and not cls.decorators:
            kind = griffe.ParameterKind.keyword_only
            options = [
                griffe.Parameter(field.name, kind=kind, default=default_of(field))
                for field in dataclasses.fields(real)
                if field.init
            ]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*options)))


def default_of(field: dataclasses.Field[Any]) -> str | None:
    return None if field.default is dataclasses.MISSING else repr(field.default)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages that do not lie in docs/."""
    pages = {target: (ROOT / source).read_text(encoding="utf-8") for source, target in ROOT_PAGES.items()}
    pages = {name: text.replace("](docs/", "](") for name, text in pages.items()}
    pages["api/euler_jax.md"] = api_page("euler_jax")
    pages |= {f"api/{name}.md": api_page(f"euler_jax.{name}") for name in SUBPACKAGES}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def api_page(module_name: str) -> str:
    """Return a page that asks mkdocstrings for each public name of a module."""
    module = importlib.import_module(module_name)
    names = [name for name in module.__all__ if name not in SUBPACKAGES]
    introduction = (module.__doc__ or "").split("\n\n")[0] if module_name == "euler_jax" else module.__doc__
    entries = [f"::: {module_name}.{name}" for name in sorted(names, key=str.lower)]
    return "\n\n".join([f"# {module_name}", introduction or "", *entries])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point links to the README and the changelog at their pages in the site."""
    for source, target in ROOT_PAGES.items():
        markdown = markdown.replace(f"](../{source}", f"]({target}").replace(f"]({source}", f"]({target}")
    return markdown


def on_page_content(content: str, **_: Any) -> str:
    """Convert TeX to MathML, which browsers typeset with no script and no network."""

    def typeset(match: re.Match[str]) -> str:
        tag, tex = match.groups()
        mathml = converter.convert(html.unescape(tex), display="block" if tag == "div" else "inline")
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return EQUATION.sub(typeset, content)
