"""`paper`: figures at the size at which they will be printed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from euler_jax import checks
from euler_jax.plots.canvas import LETTERS_AN_INCH, LOOK, Look
from euler_jax.plots.styles import cycle

_WIDTHS = {"column": 3.25, "page": 6.75}  # inches, as at ICML
_TALLEST = 3.0
_PRINT: dict[Any, Any] = {
    # TrueType, where Matplotlib would write Type 3. STIX comes with Matplotlib, and goes with Times.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "pdf.use14corefonts": False,
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "mathtext.fontset": "stix",
    "font.size": 9,
    "axes.titlesize": "medium",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.fontsize": "small",
    "legend.handlelength": 3.2,  # long enough to show a whole pattern of dashes
    "legend.labelspacing": 0.25,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "figure.constrained_layout.use": True,
    "savefig.bbox": "standard",  # "tight" would change the width
    "savefig.dpi": 300,
}


@contextmanager
def paper(width: str | float = "column") -> Iterator[None]:
    """Fonts, sizes and lines for print, for the figures that are made and saved inside the `with` block.

    Matplotlib chooses the kind of font as it saves, so a file saved after the block has Type 3 fonts again.

    Args:
        width: "column" (3.25 inches), "page" (6.75), or a number of inches.
    """
    if isinstance(width, str):
        width = _WIDTHS[checks.choice("width", width, _WIDTHS)]
    inches = checks.real("width", width, least=1, most=50)
    size = inches, min(0.7 * inches, max(_TALLEST, 0.4 * inches))
    letters = min(60, int(0.8 * LETTERS_AN_INCH * inches))
    look = Look(size, _PRINT["lines.linewidth"], _PRINT["lines.markersize"], letters, legend_below=True)
    settings: Any = _PRINT | {"figure.figsize": size, "axes.prop_cycle": cycle()}
    with matplotlib.rc_context(settings):
        token = LOOK.set(look)
        try:
            yield
        finally:
            LOOK.reset(token)
