"""The manual's page, paper.md, and its figures."""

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
This page is written by `python scripts/reproduce_paper.py --docs docs`; edit `experiments/`, not the page.

```sh
python scripts/reproduce_paper.py                       # everything, into results/paper
python scripts/reproduce_paper.py --quick               # every claim at small sizes, into results/paper-quick
python scripts/reproduce_paper.py horizon_free chain    # only these; --list names them all
python scripts/reproduce_paper.py --seed-factor 32 --out results/many   # 32 times the seeds
```

It runs in a clone, with the package installed. On two cores of an AMD EPYC (Zen 2), with nothing cached, the whole
takes 12 minutes and keeps 66 MB; `--quick` takes under 3. No GPU has been measured.
[EULER](euler.md#departures-from-the-printed-algorithm) lists every departure from the printed algorithm, and the cap
and the ties are [measured below](#departures-from-the-printed-algorithm).

| In the folder | Contents |
| --- | --- |
| `report.md` | What this page has, with every figure, and the ratio to the bound beside each slope |
| `claims.json` | The same as data: `settings`, `claims` and `studies` (an entry each), `not_run`; `format_version` 1 |
| `figures/` | PNG and PDF |
| `runs/` | Each finished simulation, under a hash of its agents, models, seeds, options and the package's code |

Run the command again to resume, or to add claims to the report. It gives the same numbers on the same kind of device.
A folder whose report was made with other settings or code is refused, unless `--overwrite` is given. An experiment
that crashes is named in the report and the others go on. The exit status is then 1; it is 2 for bad input and 130 after
Ctrl-C. A contradicted claim is a finding, and leaves it 0.

## Verdicts
"""


def publish(
    docs: Path, out: Path, settings: Mapping[str, Any], claims: Sequence[Entry], studies: Sequence[Entry]
) -> None:
    """Write the page from a whole report in `out`, with small copies of the featured figures."""
    sections = []
    for entry in (*claims, *studies):
        figures = [f"figures/paper_{Path(figure).name}" for figure in entry["figures"] if entry["featured"]]
        for source, target in zip(entry["figures"], figures, strict=False):
            with Image.open(out / source) as image, files.atomic(docs / target, overwrite=True) as scratch:
                image.convert("RGB").quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).save(scratch, optimize=True)
        sections.append(report.section(entry, figures, entry["tables"] if entry in studies else []))
    head = [_HEAD, report.provenance(settings), report.summary([*claims, *studies]), report.METHOD]
    folder.write_text(docs / "paper.md", report.page([*head, *sections]))
