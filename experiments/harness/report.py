"""Entries as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from experiments.harness import study, wording
from experiments.harness.entries import CRASHED, Entry
from experiments.harness.verdicts import Kind, Outcome, Verdict

PAGES = "pages"
_MET = {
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
    """report.md."""
    blocks = ["# EULER's claims, put to experiment", provenance(settings), *findings(entries, PAGES)]
    blocks += [_filled(f"Not run yet: {', '.join(not_run)}.")] if not_run else []
    return page([*blocks, f"[The method]({PAGES}/method.md) says how a verdict is reached, and what it cannot show."])


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def provenance(settings: Mapping[str, Any]) -> str:
    size = "a **quick** run, which is too coarse to quote" if settings["quick"] else "a full-size run"
    seeds = f", with {settings['seed_factor']} times the seeds" if settings["seed_factor"] > 1 else ""
    rules = f"were frozen in commit {study.RULES_COMMIT}" if study.RULES_COMMIT else "have not been frozen"
    used = "which its pilots used too" if settings["first_seed"] < study.PILOT_SEEDS else "which no pilot used"
    return _filled(
        f"The claims are those of Zanette and Brunskill (ICML 2019, arXiv 1901.00210). This is study {study.NUMBER}, "
        f"whose families, ranges, rules and numbers of seeds {rules}. These numbers are from {size}{seeds}, on seeds "
        f"from {settings['first_seed']:,}, {used}: euler-jax {settings['euler-jax']}, jax {settings['jax']}, "
        f"device {_text(settings['device'])}."
    )


def findings(entries: Sequence[Entry], pages: str) -> list[str]:
    """The counts, the verdicts and the answers. Each title links to its page in the folder `pages`."""

    def link(entry: Entry) -> str:
        return f"[{_text(entry['title'])}]({pages}/{entry['name']}.md)"

    def row(entry: Entry) -> list[str]:
        kind = f"corollary of `{entry['corollary_of']}`" if entry["corollary_of"] else entry["kind"] or "study"
        return [link(entry), f"`{entry['name']}`", _text(entry["place"]), kind, verdict_of(entry), _rivals(entry)]

    verdicts = _table(["Claim", "Name", "Place", "Kind", "Verdict", "Rivals that pass too"], map(row, entries))
    answers = [_filled(f"**{link(entry)}.** {_text(entry['answer'])}") for entry in entries if entry["answer"]]
    return [counts(entries), verdicts, *answers]


def counts(entries: Sequence[Entry]) -> str:
    """Kinds are counted apart. A corollary is not counted, and nor is an entry that an earlier study left."""
    counted = [entry for entry in entries if entry["study"] == study.NUMBER and not entry["corollary_of"]]

    def row(kind: Kind) -> list[str]:
        verdicts = [entry["verdict"] for entry in counted if entry["kind"] == kind]
        passed, failed = verdicts.count(Verdict.SUPPORTED), verdicts.count(Verdict.CONTRADICTED)
        return [_KINDS[kind], *map(str, (len(verdicts), passed, failed, len(verdicts) - passed - failed))]

    return _table(["Kind, without corollaries", "Claims", "Pass", "Fail", "No verdict"], map(row, Kind))


def _rivals(entry: Entry) -> str:
    """Those that pass any rule, and how many if not all."""
    passing = []
    for name in entry["rivals"]:
        held = [each["outcome"] == Outcome.HOLDS for each in entry["checks"] if each["agent"] == name]
        if any(held):
            passing.append(name if all(held) else f"{name} ({sum(held)} of {len(held)})")
    return ", ".join(passing) or ("none" if entry["rivals"] else "")


def verdict_of(entry: Entry) -> str:
    return entry["conclusion"] + (f"; as printed, {entry['as_printed']}" if entry["as_printed"] else "")


def entry_page(entry: Entry, figures: Sequence[str], verdicts: str) -> str:
    """The paths of its figures, and of the page of verdicts, are from the folder above its own."""
    foot = f"See [all the verdicts](../{verdicts}), and [how one is reached](method.md#how-a-verdict-is-reached)."
    blocks = [f"# {_text(entry['title'])}", _filled(f"**{_text(entry['place'])}.** {_text(entry['statement'])}")]
    if entry["verdict"] == CRASHED:
        return page([*blocks, f"**Verdict: {CRASHED}.** {_text(entry['error'])}", foot])
    if entry["answer"]:
        blocks += [_filled(f"**Answer.** {_text(entry['answer'])}")]
    if entry["kind"] or entry["verdict"]:
        blocks += [f"**Verdict: {verdict_of(entry)}.**"]
    blocks += [f"![{_text(entry['title'])}](../{figure})" for figure in figures]
    control = (
        entry["control"] and f"{entry['control']['what']} {_MET.get(entry['control']['outcome'], 'It was not run.')}"
    )
    facts = [("Prediction", entry["prediction"]), ("Margins", entry["margins"]), ("Control", control)]
    facts += [("Limits", entry["limits"]), *(("Setting", setting) for setting in entry["setting"])]
    blocks += ["\n".join(_filled(f"- {name}: {_text(fact)}", indent="  ") for name, fact in facts if fact)]
    if entry["checks"]:
        rows = (_check(part) for check in entry["checks"] for part in (check, check["large"]) if part)
        blocks += [_table(["Check", "Role", "Measured", "Rule", "Outcome"], rows)]
    for table in entry["tables"]:
        cells = [map(_text, row) for row in (table["columns"], *table["rows"])]
        blocks += [f"{_text(table['title'])}:", _table(list(cells[0]), cells[1:])]
    return page([*blocks, foot])


def _check(check: Mapping[str, Any]) -> list[str]:
    measured = wording.interval(check["centre"], check["low"], check["high"])
    return [_text(check["what"]), check["role"], measured, check["rule"] or "", check["outcome"] or ""]


def _table(columns: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def _text(words: str) -> str:
    """Words on one line, with nothing that Markdown would act on."""
    return re.sub(r"([\\`*|\[\]$]|<(?=[^\s=])|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(words.split()))


def _filled(paragraph: str, indent: str = "") -> str:
    """No line may begin with a sign or a number's full stop, which would start a list."""
    tied = re.sub(r" (?=[-+>=] |\d+[.)] )", "\0", paragraph)
    return textwrap.fill(tied, 120, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")
