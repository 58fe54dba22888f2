"""What all figures share."""

from matplotlib.axes import Axes


def axes(ax: Axes | None) -> Axes:
    """The caller's Axes, or a new one."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which a caller with its own Axes does not need

    return pyplot.subplots(figsize=(5.5, 3.8), layout="constrained")[1]
