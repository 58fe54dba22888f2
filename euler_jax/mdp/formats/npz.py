"""A model as a NumPy archive: our own list of outcomes, or a user's arrays P and R."""

import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.formats.arrays import outcomes_from_arrays
from euler_jax.mdp.formats.csv_rows import COLUMNS
from euler_jax.mdp.formats.source import FORMAT, FORMAT_VERSION, Source, check_version
from euler_jax.mdp.outcomes import MOST_OUTCOMES, Outcomes

if TYPE_CHECKING:
    from euler_jax.mdp.model import MDP

MOST_BYTES = 4_000_000_000
_SETTINGS = (
    "horizon",
    "start",
    "start_sequence",
    "reward_noise",
    "reward_range",
    "name",
    "state_names",
    "action_names",
)
_DENSE = (("P", "R"), ("transitions", "rewards"))


def write(mdp: "MDP", path: Path) -> None:
    outcomes = mdp.outcomes
    columns = *np.divmod(outcomes.pair, mdp.actions), outcomes.successor, outcomes.probability, outcomes.reward
    settings = {key: value for key in _SETTINGS if (value := getattr(mdp, key)) is not None}
    if "start_sequence" in settings:
        del settings["start"]
    arrays: dict[str, Any] = dict(zip(COLUMNS, columns, strict=True)) | settings
    with path.open("wb") as file:  # given a path, NumPy would add ".npz" to a name that ends in ".NPZ"
        np.savez(file, format=FORMAT, format_version=FORMAT_VERSION, **arrays)


def read(path: Path, layout: str | None) -> Source:
    arrays = _load(path)
    ours = str(arrays.get("format")) == FORMAT
    if ours:
        check_version(np.asarray(arrays.get("format_version")).tolist())
    settings = {key: arrays[key].tolist() for key in _SETTINGS if key in arrays}
    dense = next((keys for keys in _DENSE if arrays.keys() >= set(keys)), None)
    if dense:
        outcomes = outcomes_from_arrays(arrays[dense[0]], arrays[dense[1]], layout)
    elif not arrays.keys() >= set(COLUMNS):
        raise InputError(f"it holds {', '.join(arrays) or 'nothing':.200}; it needs P and R, or {', '.join(COLUMNS)}")
    elif layout is not None:
        raise InputError("it lists outcomes, which have no layout; leave that option out")
    else:
        outcomes = _listed(arrays)
    return Source(outcomes, {"name": None if ours else path.stem} | settings, {})


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                size = sum(member.file_size for member in archive.zip.infolist())  # type: ignore[union-attr]
                if size > MOST_BYTES:
                    raise InputError(
                        f"it unpacks to {size / 1e9:,.1f} GB and the limit is {MOST_BYTES / 1e9:g} GB; "
                        "store a list of outcomes, not dense arrays"
                    )
                checks.memory("reading it", 2 * size, "use a smaller model")
                return {key: np.asarray(array) for key, array in archive.items()}
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, ValueError) as error:
            raise InputError(
                "it is damaged, is no .npz archive, or holds pickled objects, which are never loaded; "
                "save plain arrays with numpy.savez, or use MDP.to_file"
            ) from error


def _listed(arrays: dict[str, np.ndarray]) -> Outcomes:
    shapes = {arrays[column].shape for column in COLUMNS}
    if len(shapes) > 1 or arrays["state"].ndim != 1 or not arrays["state"].size:
        raise InputError(f"{', '.join(COLUMNS)} have shapes {sorted(shapes)}; they must be lists of one length")
    state, action = (checks.wholes(column, arrays[column], most=MOST_OUTCOMES) for column in ("state", "action"))
    states = int(state.max()) + 1
    return Outcomes.gather(
        states,
        int(action.max()) + 1,
        state=state,
        action=action,
        successor=checks.wholes("next_state", arrays["next_state"], most=states - 1),
        probability=checks.floats("probability", arrays["probability"]),
        reward=checks.floats("reward", arrays["reward"]),
        name_pair="state {}, action {}".format,
    )
