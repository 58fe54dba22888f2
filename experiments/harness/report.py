"""Entries as Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from experiments.harness import study, wording
from experiments.harness.entries import CRASHED, Entry
from experiments.harness.verdicts import Kind, Outcome, Verdict

METHOD = """## How a verdict is reached

The paper proves upper bounds that hide constants and logarithms. An experiment can neither prove nor refute them. It
can show a rate, or a ratio that levels off, on the models and sizes tried.

Each check puts a 95% interval to a rule. The rule **holds** if the whole interval meets it, **breaks** if none of it
does, and is otherwise **unclear**. Each claim's page gives the reasons for its limits.

| Kind | What is judged | If every check holds | If one breaks |
| --- | --- | --- | --- |
| rate | A slope, less the known logarithm, between two limits | rate seen | misses the rate at these sizes |
| bound | The ratio of regret to the bound, which must level off | not exceeded | exceeds the rule at these sizes |
| probability | A share of runs, against delta | holds | fails |
| identity | An identity or a description: no evidence on regret or the bracket | checked, or measured | fails |

Some claims have checks of two kinds, and are counted under the main one. The theorems hold with probability 1 - delta,
so regret is judged by its 95% quantile over seeds as well as by its mean. A quantile's slope has 1.5 times the margin,
since it is noisier, and also moves as the runs draw together.

| Role of a check | What it does to the verdict |
| --- | --- |
| claim | If one is unclear and none breaks, there is no verdict: it **straddles the limit**. |
| control | It must break its rule. Otherwise a pass becomes no verdict: the **control did not fail**. |
| premise | It must hold. Otherwise there is no verdict: a **premise failed**. |
| rival | Nothing. It shows whether another agent, or EULER without its correction, passes the same rule. |
| as printed | A misprinted form of the claim, with a verdict of its own. |
| context | Nothing. |

Most controls are near misses made on purpose: EULER itself, with its bonus multiplied by a small power of the dial.
Controls and rivals run only at the two ends of the range that is judged, and are judged by their means. A rival is put
only to the rules that its page lists, at the same K as EULER, so one that fails may pass in longer runs.

On one model regret flattens, so every rate is a worst case over gaps. Trial seeds search a coarse grid of gaps and then
one four times as fine, and the worst gap is measured again on fresh seeds. The quantile is taken at that same gap.
Intervals cover the seeds alone. They leave out the search, which can miss the peak by a few percent, and curvature and
leaping, for which each page has the slopes between neighbours and the ends repeated at a third of the leap. They are
not widened for the number of checks. In figures, bands are 95% intervals for the mean, and a sloping grey line has the
predicted slope at a height that means nothing.

EULER has the constants of Algorithm 1, with delta = 0.05, the cap H - t + 1 and L = ln(28 S A T / delta). On the fork,
one random step leads to a state that pays or one that does not. On the single goal, a walk of many steps does.
"""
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


def full(settings: Mapping[str, Any], entries: Sequence[Entry], not_run: Sequence[str]) -> str:
    """report.md."""
    head = ["# EULER's claims, put to experiment", provenance(settings), *findings(entries, _anchor)]
    head += [_filled(f"Not run yet: {', '.join(not_run)}.")] if not_run else []
    return page([*head, METHOD, *(section(entry, entry["figures"]) for entry in entries)])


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


def findings(entries: Sequence[Entry], target: Callable[[Entry], str]) -> list[str]:
    """The counts, the verdicts and the answers. Each title links to its entry's `target`."""

    def link(entry: Entry) -> str:
        return f"[{_text(entry['title'])}]({target(entry)})"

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


def section(entry: Entry, figures: Sequence[str]) -> str:
    blocks = [f"## {_text(entry['title'])}", _filled(f"**{_text(entry['place'])}.** {_text(entry['statement'])}")]
    if entry["verdict"] == CRASHED:
        return page([*blocks, f"**Verdict: {CRASHED}.** {_text(entry['error'])}"])
    if entry["answer"]:
        blocks += [_filled(f"**Answer.** {_text(entry['answer'])}")]
    if entry["kind"] or entry["verdict"]:
        blocks += [f"**Verdict: {verdict_of(entry)}.**"]
    blocks += [f"![{_text(entry['title'])}]({figure})" for figure in figures]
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
    return page(blocks)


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


def _anchor(entry: Entry) -> str:
    return "#" + re.sub(r"[^\w\- ]", "", entry["title"].lower()).replace(" ", "-")
