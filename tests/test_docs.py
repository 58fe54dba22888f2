"""The manual: its examples run, and its links lead somewhere."""

import re
import sys
import tomllib
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import euler_jax as ej

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
EXAMPLE = re.compile(r"^( *)```py(?:thon)?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        name if name == "README.md" else pytest.param(name, marks=pytest.mark.slow)
        for name, text in TEXTS.items()
        if EXAMPLE.search(text)
    ],
)
def test_a_pages_examples_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for block in EXAMPLE.finditer(TEXTS[page]):
        lines_before = "\n" * TEXTS[page].count("\n", 0, block.start(2))  # so that a traceback names the page's line
        exec(compile(lines_before + block[2], PAGES[page], "exec"), vars(module))
    plt.close("all")
    assert any(not name.startswith("__") for name in vars(module))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in TEXTS.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", EXAMPLE.sub("", text)):
            target = PAGES[page].parent / file if file else PAGES[page]
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {file}#{anchor}")
    assert not broken


def test_every_file_of_the_package_that_a_page_names_exists():
    modules = [
        path.as_posix()
        for folder in ("euler_jax", "tests", "scripts", "experiments")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = {name for text in TEXTS.values() for name in re.findall(r"`(\w+/[\w/]+\.py)`", text)}
    assert named and not [name for name in named if not any(path.endswith(f"/{name}") for path in modules)]


def test_the_readmes_abridged_scan_makes_the_planners_own_calls():
    (scan,) = (block[2] for block in EXAMPLE.finditer(TEXTS["README.md"]) if "lax.scan" in block[2])
    source = (ROOT / "euler_jax/engine/scan/planner.py").read_text(encoding="utf-8")
    calls = re.findall(r"(?:planner|rules|lax)\.\w+", scan)
    assert calls and not [call for call in calls if call not in source]


def test_the_readme_counts_the_agents():
    assert f"[{len(ej.agents.names()) - 1} other agents]" in TEXTS["README.md"]


def test_the_changelog_and_the_citation_name_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert re.findall(r"^## (.*)", TEXTS["CHANGELOG.md"], re.MULTILINE)[0] == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
