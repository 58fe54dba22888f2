"""Find mistyped states and actions, which would otherwise become new ones.

A table with gaps is legitimate: a pair without rows is unavailable, and a state without rows is terminal. So a name is
refused only if it both leaves such a gap and looks like a mistake.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from euler_jax.checks import InputError
from euler_jax.io.rows import Rows, numeral

_SERIAL = re.compile(r"(\D*?)(-?\d{1,15})(\D*)")
_LONGEST_NAME = 64  # Longer names are not typed by hand.
_OUTLIER_GAP = 3  # In multiples of the widest gap between the trusted numbers of a series.
_MAX_CANDIDATES = 8


def check_states(
    rows: Rows,
    labels: list[str],
    totals: Float[np.ndarray, "layers states actions"],
    state: Int[np.ndarray, " rows"],
    successor: Int[np.ndarray, " rows"],
) -> None:
    """Refuse a mistyped state: a next state that has no rows, or a state that is never entered and lacks actions.

    `totals` holds the sum of each pair's probabilities, and NaN if it has no rows. An unavailable row counts as 1.
    """
    listed = ~np.isnan(totals)
    entries = np.bincount(successor[(successor >= 0) & (successor != state)], minlength=len(labels))
    pairs = listed.sum(axis=(0, 2))
    suspect = (pairs == 0) | ((entries == 0) & (pairs < listed[:, 0].size))
    if not suspect.any():
        return
    lookalikes = Lookalikes(labels, np.flatnonzero(~suspect).tolist())
    for at in np.flatnonzero(suspect)[::-1].tolist():
        meant = (other for other in lookalikes.of(at) if pairs[other] and _fit_together(totals[:, [at, other]], 1))
        hint = _hint(labels, next(meant, None), lookalikes.oddity(at, used_once=max(entries[at], pairs[at]) == 1))
        if hint and pairs[at]:
            raise InputError(
                f"{rows.place(np.argmax(state == at))}: state {labels[at]!r} lacks some actions and no row leads to "
                f"it; {hint} If it is right, list what it lacks, with false in a column named available"
            )
        if hint:
            raise InputError(
                f"{rows.place(np.argmax(successor == at))}: next_state {labels[at]!r} has no rows of its own; {hint} "
                "If it ends the episode, mark the rows that lead to it in a column named terminated"
            )


def check_actions(
    rows: Rows, labels: list[str], totals: Float[np.ndarray, "layers states actions"], action: Int[np.ndarray, " rows"]
) -> None:
    """Refuse a mistyped action: one that resembles a commoner action, and has rows that the commoner one lacks."""
    listed = ~np.isnan(totals)
    uses = listed.sum(axis=(0, 1))
    lookalikes = Lookalikes(labels, np.flatnonzero(uses > 1).tolist())
    for at in np.flatnonzero(uses < listed[..., 0].size)[::-1].tolist():
        commoner = (other for other in lookalikes.of(at) if uses[other] >= uses[at])
        meant = (other for other in commoner if _fit_together(totals[..., [at, other]], 2))
        if hint := _hint(labels, next(meant, None), lookalikes.oddity(at, used_once=True) if uses[at] == 1 else None):
            raise InputError(
                f"{rows.place(np.argmax(action == at))}: action {labels[at]!r} is one that other states lack; {hint} "
                "If it is right, list it for another state too, with false in a column named available"
            )


def _fit_together(totals: Float[np.ndarray, "..."], axis: int) -> bool:
    """Tell whether two names could be one, because merging their rows leaves no sum of probabilities well over 1."""
    return not (totals.sum(axis=axis) > 1.25).any()


def _hint(labels: list[str], meant: int | None, oddity: str | None) -> str | None:
    if meant is not None:
        return f"did you mean {labels[meant]!r}?"
    return None if oddity is None else f"is it a typo, as {oddity}?"


def _deletions(name: str) -> set[str]:
    """Return a name and its forms with one letter deleted. Two names that are one edit apart share one of these.

    Digits and words of one or two letters are kept, since they tell apart the members of a series, as in room_a.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rstrip(".,;") if name[:3].isalpha() else name).casefold()
    words = re.findall(r"[^\W\d_]+|(?<=\d)[ _-](?=\d)|-(?![^\W\d])|[^ _-]", spaced)
    joined = "".join(words) or name
    found, start = {joined}, 0
    for word in words:
        if len(word) > 2 and word.isalpha() and len(name) <= _LONGEST_NAME:
            found |= {joined[:at] + joined[at + 1 :] for at in range(start, start + len(word))}
        start += len(word)
    return found


class Lookalikes:
    """An index of names by their deletions. Unlike `difflib`, it finds a near match without reading every name."""

    def __init__(self, names: Sequence[str], trusted: Iterable[int]) -> None:
        """Index the names. `trusted` are the indices of those that there is no reason to doubt."""
        trusted = set(trusted)
        self._names = names
        self._numbered = bool(trusted) and all(numeral(names[at]) is not None for at in trusted)
        self._by_deletion: dict[str, list[int]] = defaultdict(list)
        series: dict[tuple[str, str], list[tuple[int, bool]]] = defaultdict(list)
        for at, name in enumerate(names):
            for deletion in _deletions(name):
                self._by_deletion[deletion].append(at)
            if match := _SERIAL.fullmatch(name):
                series[match[1], match[3]].append((int(match[2]), at in trusted))
        self._series = {key: sorted(number for number, _ in members) for key, members in series.items()}
        gaps = {key: np.diff(sorted(number for number, sound in each if sound)) for key, each in series.items()}
        self._widest_gap = {key: int(each.max()) for key, each in gaps.items() if each.size}

    def of(self, at: int) -> Iterator[int]:
        """Yield the indices of the other names that are one edit from this one."""
        for deletion in sorted(_deletions(self._names[at])):
            yield from (other for other in self._by_deletion[deletion][:_MAX_CANDIDATES] if other != at)

    def oddity(self, at: int, *, used_once: bool) -> str | None:
        """Say what is odd about a name, if it looks like a missing value or a mistyped number."""
        name = self._names[at]
        if name.startswith("#"):
            return "a row that begins with # is a comment"
        if re.search(r"[\x00-\x1f]|</\w+>|&\w+;|^(\*\*|`).*\w\1$", name):
            return "it holds markup or a control character"
        if name.casefold() in ("na", "n/a", "nan", "null", "<na>"):
            return "it looks like a missing value"
        if self._numbered and numeral(name) is None and re.search(r"^\W*\d|^[lIoO]\d*$", name):
            return "the others are whole numbers"
        if used_once and (match := _SERIAL.fullmatch(name)) and (key := (match[1], match[3])) in self._widest_gap:
            numbers, number = self._series[key], int(match[2])
            slot = bisect.bisect_left(numbers, number)
            neighbours = [*numbers[max(slot - 1, 0) : slot], *numbers[slot + 1 : slot + 2]]
            if min(abs(other - number) for other in neighbours) > _OUTLIER_GAP * self._widest_gap[key]:
                return "its number is far from the others"
        return None
