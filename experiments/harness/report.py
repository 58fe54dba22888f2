"""Render the experiments' entries as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from experiments.harness import formatting, study
from experiments.harness.entries import CRASHED, Entry
from experiments.harness.verdicts import Kind, Outcome, Verdict

PAGES = "pages"
_CONTROL_OUTCOMES = {
    Outcome.BREAKS: "It failed, as it must.",
    Outcome.UNCLEAR: "It did not clearly fail.",
    Outcome.HOLDS: "It did not fail.",
}
_KINDS = {
    Kind.RATE: "Rates",
    Kind.BOUND: "Upper bounds",
    Kind.PROBABILITY: "Probabilities",
    Kind.IDENTITY: "Identities and descriptions",
}


def summary(settings: Mapping[str, Any], entries: Sequence[Entry], not_run: Sequence[str]) -> str:
    """Return the text of report.md."""
    blocks = ["# EULER's claims, put to experiment", provenance(settings), *findings(entries, PAGES)]
    blocks += [_wrap(f"Not run yet: {', '.join(not_run)}.")] if not_run else []
    return page([*blocks, f"[The method]({PAGES}/method.md) says how a verdict is reached, and what it cannot show."])


def page(blocks: Iterable[str]) -> str:
    """Join Markdown blocks into a page."""
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def provenance(settings: Mapping[str, Any]) -> str:
    """Return a paragraph that says which rules, seeds and versions produced the numbers."""
    size = "a **quick** run, which is too coarse to quote" if settings["quick"] else "a full-size run"
    seeds = f", with {settings['seed_factor']} times the seeds" if settings["seed_factor"] > 1 else ""
    rules = f"were frozen in commit {study.RULES_COMMIT}" if study.RULES_COMMIT else "have not been frozen"
    used = "which its pilots used too" if settings["first_seed"] < study.PILOT_SEEDS else "which no pilot used"
    return _wrap(
        f"The claims are those of Zanette and Brunskill (ICML 2019, arXiv 1901.00210). This is study {study.NUMBER}, "
        f"whose families, ranges, rules and numbers of seeds {rules}. These numbers are from {size}{seeds}, on seeds "
        f"from {settings['first_seed']:,}, {used}: euler-jax {settings['euler-jax']}, jax {settings['jax']}, "
        f"device {_escape(settings['device'])}. {_escape(study.ADDED_LATER)}"
    )


def findings(entries: Sequence[Entry], pages: str) -> list[str]:
    """Return the counts, the table of verdicts and the answers. Each title links to its page in the folder `pages`."""

    def link(entry: Entry) -> str:
        return f"[{_escape(entry['title'])}]({pages}/{entry['name']}.md)"

    def row(entry: Entry) -> list[str]:
        kind = f"corollary of `{entry['corollary_of']}`" if entry["corollary_of"] else entry["kind"] or "study"
        return [link(entry), f"`{entry['name']}`", _escape(entry["place"]), kind, verdict_of(entry), _rivals(entry)]

    verdicts = _table(["Claim", "Name", "Place", "Kind", "Verdict", "Other agents that pass"], map(row, entries))
    answers = [_wrap(f"**{link(entry)}.** {_escape(entry['answer'])}") for entry in entries if entry["answer"]]
    return [counts(entries), verdicts, *answers]


def counts(entries: Sequence[Entry]) -> str:
    """Return a table of verdicts by kind of claim. Corollaries and entries of an earlier study are not counted."""
    counted = [entry for entry in entries if entry["study"] == study.NUMBER and not entry["corollary_of"]]

    def row(kind: Kind) -> list[str]:
        verdicts = [entry["verdict"] for entry in counted if entry["kind"] == kind]
        passed, failed = verdicts.count(Verdict.SUPPORTED), verdicts.count(Verdict.CONTRADICTED)
        return [_KINDS[kind], *map(str, (len(verdicts), passed, failed, len(verdicts) - passed - failed))]

    return _table(["Kind, without corollaries", "Claims", "Pass", "Fail", "No verdict"], map(row, Kind))


def _rivals(entry: Entry) -> str:
    """List the rivals that pass any rule, with the number of rules if they do not pass all."""
    passing = []
    for name in entry["rivals"]:
        held = [each["outcome"] == Outcome.HOLDS for each in entry["checks"] if each["agent"] == name]
        if any(held):
            passing.append(name if all(held) else f"{name} ({sum(held)} of {len(held)})")
    return ", ".join(passing) or ("none" if entry["rivals"] else "")


def verdict_of(entry: Entry) -> str:
    """Return an entry's verdict in words, with that of the misprinted form if there is one."""
    return entry["conclusion"] + (f"; as printed, {entry['as_printed']}" if entry["as_printed"] else "")


def entry_page(entry: Entry, figures: Sequence[str], verdicts: str) -> str:
    """Return an experiment's page. The paths in `figures` and `verdicts` are relative to its parent folder."""
    foot = f"See [all the verdicts](../{verdicts}), and [how one is reached](method.md#how-a-verdict-is-reached)."
    blocks = [f"# {_escape(entry['title'])}", _wrap(f"**{_escape(entry['place'])}.** {_escape(entry['statement'])}")]
    if entry["verdict"] == CRASHED:
        return page([*blocks, f"**Verdict: {CRASHED}.** {_escape(entry['error'])}", foot])
    if entry["answer"]:
        blocks += [_wrap(f"**Answer.** {_escape(entry['answer'])}")]
    if entry["kind"] or entry["verdict"]:
        blocks += [f"**Verdict: {verdict_of(entry)}.**"]
    blocks += [f"![{_escape(entry['title'])}](../{figure})" for figure in figures]
    control = (
        entry["control"]
        and f"{entry['control']['what']} {_CONTROL_OUTCOMES.get(entry['control']['outcome'], 'It was not run.')}"
    )
    facts = [("Prediction", entry["prediction"]), ("Margins", entry["margins"]), ("Control", control)]
    facts += [("Limits", entry["limits"]), *(("Setting", setting) for setting in entry["setting"])]
    blocks += ["\n".join(_wrap(f"- {name}: {_escape(fact)}", indent="  ") for name, fact in facts if fact)]
    if entry["checks"]:
        rows = (_check(part) for check in entry["checks"] for part in (check, check["large"]) if part)
        blocks += [_table(["Check", "Role", "Measured", "Rule", "Outcome"], rows)]
    for table in entry["tables"]:
        cells = [map(_escape, row) for row in (table["columns"], *table["rows"])]
        blocks += [f"{_escape(table['title'])}:", _table(list(cells[0]), cells[1:])]
    return page([*blocks, foot])


def _check(check: Mapping[str, Any]) -> list[str]:
    measured = formatting.interval(check["centre"], check["low"], check["high"])
    return [_escape(check["what"]), check["role"], measured, check["rule"] or "", check["outcome"] or ""]


def _table(columns: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def _escape(words: str) -> str:
    """Put text on one line, and escape whatever Markdown would interpret."""
    return re.sub(r"([\\`*|\[\]$]|<(?=[^\s=])|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(words.split()))


def _wrap(paragraph: str, indent: str = "") -> str:
    """Wrap a paragraph so that no line begins with a sign or a numbered point, which would start a list."""
    tied = re.sub(r" (?=[-+>=] |\d+[.)] )", "\0", paragraph)
    return textwrap.fill(tied, 120, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")
