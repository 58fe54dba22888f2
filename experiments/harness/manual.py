"""The manual's page of verdicts, paper.md, its page for each experiment, and their figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from euler_jax import files
from experiments.harness import folder, report
from experiments.harness.entries import Entry

_COLOURS = 96  # a palette of this size takes a figure to a third of its bytes
_HEAD = """# Reproducing the paper

The paper has theorems and no experiments. One command puts each of its claims to one, at the paper's own constants.
This page and those of the claims are written by `python scripts/reproduce_paper.py --docs docs`; edit `experiments/`,
not the pages.

## What the evidence shows

**The results are exploratory.** They agree with the paper's rates in K, Q\\* and G. The roots in S and A have not been
seen directly in the worst case.

- **Ranges were changed after results were seen,** and the verdicts below are on the same seeds that set them. On the
  first ranges 11 of the 16 claims pass, not 13: `horizon_free` and `admissible` lose their support.
- **Three of those 11 are no evidence on regret or the bracket.** `total_variance` is an identity, `decomposition` is
  mostly one, and `benchmark_variance` describes models that we chose.
- **The rules on slopes are one-sided,** so a flat curve passes as a square root. "Supported" means that a limit was
  not passed, and not that a rate was seen.
- **No control removes what is new in EULER.** `Euler(correction=False)` passes both horizon rules too, so they credit
  the variance in the bonus and say nothing of the correction.
- **The horizon result is not EULER's alone.** On the fork, Bernstein UCBVI and ORLC fail the rule at 10^12 episodes and
  pass it at 10^14. What EULER shows is that it gets there sooner. The UCBVI of the horizon figures has the Hoeffding
  bonus.

The first ranges, the ablation and the Bernstein rivals were run apart, and the command below does not repeat them.

## Running it

```sh
python scripts/reproduce_paper.py                       # everything, into results/paper
python scripts/reproduce_paper.py --quick               # every claim at small sizes, into results/paper-quick
python scripts/reproduce_paper.py horizon_free chain    # only these; --list names them all
python scripts/reproduce_paper.py --seed-factor 32 --out results/many   # 32 times the seeds
```

It runs in a clone, with the package installed. On two cores of an AMD EPYC (Zen 2), with nothing cached, the whole
takes 12 minutes and keeps 66 MB; `--quick` takes under 3. No GPU has been measured.
[EULER](euler.md#departures-from-the-printed-algorithm) lists every departure from the printed algorithm, and the cap
and the ties are [measured here](paper/departures.md).

| In the folder | Contents |
| --- | --- |
| `report.md` | What these pages have, on one, with every figure, and the ratio to the bound beside each slope |
| `claims.json` | The same as data: `settings`, `claims` and `studies` (an entry each), `not_run`; `format_version` 1 |
| `figures/` | PNG and PDF |
| `runs/` | Each finished simulation, under a hash of its agents, models, seeds, options and the package's code |

Run the command again to resume, or to add claims to the report. It gives the same numbers on the same kind of device.
A folder whose report was made with other settings or code is refused, unless `--overwrite` is given. An experiment
that crashes is named in the report and the others go on. The exit status is then 1; it is 2 for bad input and 130 after
Ctrl-C. A contradicted claim is a finding, and leaves it 0.

## Verdicts
"""
_FOOT = "The results are exploratory: see [what the evidence shows](../paper.md#what-the-evidence-shows)."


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
        section = report.section(entry, [f"../{each}" for each in figures], entry["tables"] if entry in studies else [])
        folder.write_text(docs / _page_of(entry), report.page([section.removeprefix("#"), _FOOT]))
    verdicts = [_HEAD, report.provenance(settings), report.summary(entries, _page_of), report.METHOD]
    folder.write_text(docs / "paper.md", report.page(verdicts))


def _page_of(entry: Entry) -> str:
    return f"paper/{entry['name']}.md"
