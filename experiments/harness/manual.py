"""The manual's page of verdicts, paper.md, its page for each experiment, and their figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from euler_jax import files
from experiments.harness import folder, report, study
from experiments.harness.entries import Entry

_COLOURS = 96  # a palette of this size takes a figure to a third of its bytes
_HEAD = """# Reproducing the paper

The paper has theorems and no experiments. One command puts each of its claims to one, at the paper's own constants.
This page and those of the claims are written by `python scripts/reproduce_paper.py --docs docs`; edit `experiments/`,
not the pages.

## Verdicts
"""
_STUDIES = f"""# The method

## Explore, freeze, confirm

A study chooses its families, ranges and rules on pilot seeds, commits them, and then runs once on seeds that nothing
has used. The pilots' results were known when the rules were set, so the confirmation guards against luck in the seeds,
and not against a kind choice of families. A rule changed afterwards makes a new study: see
`experiments/harness/study.py`.

{study.EARLIER}
"""
_READING = """## What a pass means

- **It is no proof.** The theorems are upper bounds that hide constants. A pass is a rate seen, or a ratio that levels
  off, on the models and sizes tried, beside a near miss that fails. [The method](paper/method.md) has the rules.
- **The rules were set with the pilots' results in view.** Fresh seeds guard against luck, and not against a kind choice
  of families. One family that failed in the pilots was made context: see [the horizon](paper/horizon_free.md).
- **A rule that "no correction" passes says nothing of EULER's correction.** It credits the variance in the bonus.
- **A rival is judged at EULER's K,** and only by the rules that the page lists. One that fails may pass in longer runs.
- **With one best choice, the roots in S and A are not seen directly.** They are inferred from
  [an ideal index](paper/worst_case.md).
"""
_RUNNING = """## Running it

```sh
python scripts/reproduce_paper.py                       # everything, into results/paper
python scripts/reproduce_paper.py --quick               # every claim at small sizes, into results/paper-quick
python scripts/reproduce_paper.py horizon_free chain    # only these; --list names them all
python scripts/reproduce_paper.py --first-seed 20000000 --out results/again  # a replication on other seeds
python scripts/reproduce_paper.py --seed-factor 32 --out results/many        # 32 times the seeds
```

It runs in a clone, with the package installed. TIMES
[EULER](euler.md#departures-from-the-printed-algorithm) lists every departure from the printed algorithm, and the cap
and the ties are [measured here](paper/departures.md).
[The method](paper/method.md#the-output-folder) describes the output folder.
"""
_FILES = """## The output folder

| In the folder | Contents |
| --- | --- |
| `report.md` | What these pages have, on one, with every figure |
| `claims.json` | The same as data: `settings`, `claims` and `studies` (an entry each), `not_run`; `format_version` 1 |
| `figures/` | PNG and PDF |
| `runs/` | Each finished simulation, under a hash of its agents, models, seeds, options and the package's code |

| Field of an entry | Values |
| --- | --- |
| `kind` | `"rate"`, `"bound"`, `"probability"` or `"identity"`; null for a study |
| `verdict` | `"supported"`, `"contradicted"`, `"too noisy to say"` (no verdict, for any reason), `"crashed"`, or null |
| `reason`, `conclusion` | Why there is no verdict, or null; and the verdict in the pages' words |
| `control` | `what` it was and its `outcome`, which is `"breaks"` if it failed as it must; null for an identity |
| `rivals` | Each rival's outcome: `"holds"`, `"breaks"` or `"unclear"` |
| `corollary_of`, `study` | The claim that it restates, or null; and the study whose rules judged it |

Run the command again to resume, or to add claims to the report. It gives the same numbers on the same kind of device.
A folder whose report was made with other settings or code is refused, unless `--overwrite` is given. A report of study
1 is copied to `study-1/` in its folder, and its entries stay, marked, until they are run again. An experiment that
crashes is named in the report and the others go on. The exit status is then 1; it is 2 for bad input and 130 after
Ctrl-C. A claim that fails is a finding, and leaves it 0.
"""
_FOOT = "See [all the verdicts](../paper.md#verdicts), and [how one is reached](method.md#how-a-verdict-is-reached)."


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
        section = report.section(entry, [f"../{each}" for each in figures])
        folder.write_text(docs / _page_of(entry), report.page([section.removeprefix("#"), _FOOT]))
    verdicts = [_HEAD, report.provenance(settings), *report.findings(entries, _page_of)]
    folder.write_text(docs / "paper.md", report.page([*verdicts, _READING, _RUNNING]))
    folder.write_text(docs / "paper" / "method.md", report.page([_STUDIES, report.METHOD, _FILES]))


def _page_of(entry: Entry) -> str:
    return f"paper/{entry['name']}.md"
