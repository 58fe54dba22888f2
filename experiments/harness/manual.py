"""Write the manual's page of verdicts, paper.md, its page for each experiment, and their figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from euler_jax import files
from experiments.harness import folder, method, report
from experiments.harness.entries import Entry

_COLOURS = 96  # a palette of this size takes a figure to a third of its bytes
_HEAD = """# Reproducing the paper

EULER's paper has theorems and no experiments. One command tests each of its claims by simulation, at the paper's own
constants. This page and those of the experiments are written by `python scripts/reproduce_paper.py --docs docs`, so
edit `experiments/` and not the pages.

The symbols are the paper's: S states, A actions, horizon H, K episodes and T = K H steps. L is EULER's logarithm, Q*
the largest variance of one step, and G the largest return of an episode.

## Verdicts
"""
_READING = """## What a pass means

- **A pass is not a proof.** The theorems are upper bounds that hide constants. A pass means that a rate was seen, or
  that a ratio levelled off, on the models and sizes tried, while a deliberately wrong variant failed the same rule.
  [The method](paper/method.md) has the rules.
- **The rules were set with the pilots' results in view.** Fresh seeds guard against luck, and not against selection
  bias in the choice of MDP families. One family that failed in the pilots is reported but not judged: see
  [the horizon](paper/horizon_free.md).
- **A rule that "no correction" passes says nothing about EULER's correction term.** That variant leaves the term out,
  so such a rule only shows the benefit of the variance in the bonus.
- **Another agent is judged at EULER's K,** and only by the rules that the page lists. One that fails may pass in longer
  runs, or with other constants. In the table, ORLC has its simple bonus; [the study of onset](paper/onset.md) shows how
  much its tight bonus differs.
- **With one best choice among many, the square roots in S and A are not seen directly.** They are inferred from
  [an ideal index policy](paper/worst_case.md). There regret is still climbing towards the paper's bound, and "not
  exceeded" refers to the ratio to that policy's regret.
- **Two passes are narrow,** as they were in the pilots. On [the chain](paper/chain.md) the slope in N is within its
  margin, but clearly above 0.5. On [deterministic models](paper/deterministic.md) the ratio is still rising in S.
  Other seeds, or `--quick`, may give either of them another verdict.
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
two cores of an AMD EPYC, with no kernel compiled before, everything takes about 12 minutes. On a machine with a GPU,
each simulation chooses its [backend](backends.md) as usual, with no flag.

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
