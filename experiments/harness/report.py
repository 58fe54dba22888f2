"""Entries as Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from experiments.harness import wording
from experiments.harness.entries import CRASHED, Entry
from experiments.harness.verdicts import ALLOWANCE

METHOD = f"""## How a verdict is reached

The paper proves upper bounds that hide constants and logarithms. An experiment can show that regret grows faster than
such a bound allows, or that it does not, on the models and sizes tried. It can neither prove nor refute the theorem,
and slower growth agrees with it.

Each check puts a 95% interval to a rule that the experiment fixes before it runs. The rule **holds** if the whole
interval meets it, **breaks** if none of it does, and is otherwise **unclear**. A slope is fitted on logarithmic axes,
and may miss the bound's exponent by {ALLOWANCE:g}. Exact calculations have no interval.

A verdict rests on the slope over the whole range of H, S, A or N. But a small model can lie far below a bound and climb
steeply towards it, which breaks the rule and not the theorem. So each such check is repeated over the last factor 4 of
its range, and the verdict **at large sizes** is given too where it differs. Weigh that one less: its range was chosen
after seeing slopes that broke or straddled their rule. So were the number of seeds, the largest sizes, and the finer
search below.

| Role of a check | What it does to the verdict |
| --- | --- |
| claim | **Contradicted** if one breaks. **Supported** if all hold. Otherwise **too noisy to say**. |
| control | It must break its rule, to show that the rule can tell. If not, support becomes too noisy to say. |
| premise | It must hold, or the verdict is too noisy to say. |
| as printed | A misprinted form of the claim, with a verdict of its own. |
| context | Nothing. |

On one model regret flattens, so a rate is a worst case over gaps. Trial seeds search a coarse grid of gaps and then one
four times as fine, and the worst gap is measured again on fresh seeds. The search can fall short of the peak by several
percent, and leaping adds a percent or so to regret at a tolerance of 0.03; the intervals allow for neither. In the
figures, bands are 95% intervals for the mean, and a hollow marker is a worst case at the family's widest gap. A grey
line has the predicted slope, at a height that means nothing.

EULER has the constants of Algorithm 1, with delta = 0.05 and the cap H - t + 1. The Hoeffding bonus is the same planner
with H sqrt(L / 2n) for its transitions. On the fork, one random step leads to a state that pays or one that does not.
"""


def full(settings: Mapping[str, Any], entries: Sequence[Entry], not_run: Sequence[str]) -> str:
    """report.md."""
    head = ["# EULER's claims, put to experiment", provenance(settings), summary(entries, _anchor)]
    head += [_filled(f"Not run yet: {', '.join(not_run)}.")] if not_run else []
    return page([*head, METHOD, *(section(entry, entry["figures"], entry["tables"]) for entry in entries)])


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def provenance(settings: Mapping[str, Any]) -> str:
    size = "a **quick** run, which is too coarse to quote" if settings["quick"] else "a full-size run"
    seeds = f", with {settings['seed_factor']} times the seeds" if settings["seed_factor"] > 1 else ""
    return _filled(
        f"The claims are those of Zanette and Brunskill (ICML 2019, arXiv 1901.00210). These numbers are from {size}"
        f"{seeds}: euler-jax {settings['euler-jax']}, jax {settings['jax']}, device {_text(settings['device'])}."
    )


def summary(entries: Sequence[Entry], target: Callable[[Entry], str]) -> str:
    """The table of verdicts. Each title links to its entry's `target`."""

    def row(entry: Entry) -> list[str]:
        link = f"[{_text(entry['title'])}]({target(entry)})"
        return [link, f"`{entry['name']}`", _text(entry["place"]), verdict_of(entry)]

    return _table(["Claim", "Name", "Place", "Verdict"], map(row, entries))


def verdict_of(entry: Entry) -> str:
    said = [entry["verdict"]] if entry["verdict"] else []
    if entry["at_large_sizes"] not in (None, entry["verdict"]):
        said += [f"at large sizes, {entry['at_large_sizes']}"]
    said += [f"as printed, {entry['as_printed']}"] if entry["as_printed"] else []
    return "; ".join(said) or "measured"


def section(entry: Entry, figures: Sequence[str], tables: Sequence[Mapping[str, Any]]) -> str:
    blocks = [f"## {_text(entry['title'])}", _filled(f"**{_text(entry['place'])}.** {_text(entry['statement'])}")]
    if entry["verdict"] == CRASHED:
        return page([*blocks, f"**Verdict: {CRASHED}.** {_text(entry['error'])}"])
    facts = [("Setting", setting) for setting in entry["setting"]]
    facts += [("Prediction", entry["prediction"]), ("Limits", entry["limits"])]
    blocks += ["\n".join(_filled(f"- {name}: {_text(fact)}", indent="  ") for name, fact in facts)]
    if entry["checks"]:
        rows = (_check(part) for check in entry["checks"] for part in (check, check["large"]) if part)
        blocks += [_table(["Check", "Role", "Measured", "Rule", "Outcome"], rows)]
        blocks += [f"**Verdict: {verdict_of(entry)}.**"]
    blocks += [f"![{_text(entry['title'])}]({figure})" for figure in figures]
    for table in tables:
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
