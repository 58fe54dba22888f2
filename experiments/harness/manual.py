"""The manual's page of verdicts, paper.md, its page for each experiment, and their figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from euler_jax import files
from experiments.harness import folder, method, report
from experiments.harness.entries import Entry

_COLOURS = 96  # a palette of this size takes a figure to a third of its bytes
_HEAD = """# Reproducing the paper

The paper has theorems and no experiments. One command puts each of its claims to one, at the paper's own constants.
This page and those of the claims are written by `python scripts/reproduce_paper.py --docs docs`; edit `experiments/`,
not the pages.

## Verdicts
"""
_READING = """## What a pass means

- **It is no proof.** The theorems are upper bounds that hide constants. A pass is a rate seen, or a ratio that levels
  off, on the models and sizes tried, beside a near miss that fails. [The method](paper/method.md) has the rules.
- **The rules were set with the pilots' results in view.** Fresh seeds guard against luck, and not against a kind choice
  of families. One family that failed in the pilots was made context: see [the horizon](paper/horizon_free.md).
- **A rule that "no correction" passes says nothing of EULER's correction.** It credits the variance in the bonus.
- **A rival is judged at EULER's K,** and only by the rules that the page lists. One that fails may pass in longer runs.
- **With one best choice, the roots in S and A are not seen directly.** They are inferred from
  [an ideal index](paper/worst_case.md). There regret is still climbing towards the paper's bound, and "not exceeded"
  refers to the ratio to that index.
- **Two passes are narrow,** as they were in the pilots. On [the chain](paper/chain.md) the slope in N is within its
  margin, but clearly above 0.5. On [deterministic models](paper/deterministic.md) the ratio is still rising in S.
  Other seeds, or `--quick`, may give either another verdict.
"""
_RUNNING = """## Running it

```sh
python scripts/reproduce_paper.py                       # everything, into results/paper
python scripts/reproduce_paper.py --quick               # every claim at small sizes, into results/paper-quick
python scripts/reproduce_paper.py horizon_free chain    # only these; --list names them all
python scripts/reproduce_paper.py --first-seed 20000000 --out results/again  # a replication on other seeds
python scripts/reproduce_paper.py --seed-factor 32 --out results/many        # 32 times the seeds
```

It runs in a clone, with the package installed. On a CPU two experiments run at once, unless `--workers` is given. On
two cores, with no kernel compiled before, everything takes 12.4 minutes (AMD EPYC, Zen 3) and `--quick` 2.8 (Intel
Xeon, Emerald Rapids).
[EULER](euler.md#departures-from-the-printed-algorithm) lists every departure from the printed algorithm, and the cap
and the ties are [measured here](paper/departures.md).
[The method](paper/method.md#the-output-folder) describes the output folder.
"""


def publish(
    docs: Path, out: Path, settings: Mapping[str, Any], claims: Sequence[Entry], studies: Sequence[Entry]
) -> None:
    """Write the pages from a whole report in `out`, with small copies of the featured figures."""
    entries = [*claims, *studies]
    for entry in entries:
        figures = [f"figures/paper_{Path(figure).name}" for figure in entry["figures"] if entry["featured"]]
        for source, target in zip(entry["figures"], figures, strict=False):
            with Image.open(out / source) as image, files.atomic(docs / target, overwrite=True) as scratch:
                image.convert("RGB").quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).save(scratch, optimize=True)
        folder.write_text(
            docs / "paper" / f"{entry['name']}.md", report.entry_page(entry, figures, "paper.md#verdicts")
        )
    verdicts = [_HEAD, report.provenance(settings), *report.findings(entries, "paper")]
    folder.write_text(docs / "paper.md", report.page([*verdicts, _READING, _RUNNING]))
    folder.write_text(docs / "paper" / "method.md", report.page(method.BLOCKS))
