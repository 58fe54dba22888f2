"""Load a saved result, or the folder of a sweep."""

import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import checks, results
from euler_jax.checks import InputError
from euler_jax.files import PathLike, checked_path


def load(path: PathLike, *, checkpoints: ArrayLike | None = None, partial: bool = False) -> xr.Dataset:
    """Read a saved result, or all the runs of a sweep, into memory.

    Args:
        path: A file from `save`, or a sweep's folder.
        checkpoints: The episode counts to keep. By default all.
        partial: Whether an incomplete sweep will do. The result then has the coordinate `finished`, and the runs that
            are missing hold NaN (and -1 in `policy`).

    Returns:
        The Dataset that `simulate` gave or would have given. A file of an earlier release is converted to the present
        meanings, and is not changed on disk.

    Example:
        >>> import euler_jax as ej
        >>> ej.load("chain.nc", checkpoints=[10, 100])["regret"].mean("seed")  # doctest: +SKIP
    """
    path, partial = checked_path("path", path), checks.flag("partial", partial)
    if path.is_dir():
        from euler_jax.sweep.reading import load_sweep

        return load_sweep(path, checkpoints, partial)
    result = results.read(path, "result")
    if partial:
        raise InputError(f"{path} is one file, and partial is for a sweep's folder; leave it out")
    if checkpoints is None:
        return result
    return result.sel(episode=results.kept_checkpoints(checkpoints, result["episode"].values))
