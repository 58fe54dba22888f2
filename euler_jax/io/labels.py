"""The states or the actions that a table names, and the slips of the hand that they may hide."""

import bisect
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Int

from euler_jax.mdp.names import unless_numbers

Label = str | int
_NUMERAL = re.compile(r"[-+]?\d{1,15}(\.\d*([eE][-+]?\d{1,2})?)?")
_SERIAL = re.compile(r"(\D*?)(-?\d{1,15})(\D*)")
_LONGEST_NAME = 64  # longer ones are not typed by hand
_FAR = 3  # times the widest step in a series
_MOST_ALIKE = 8


class Labels:
    """Whole numbers in their own order, and then names in the order of their first use.

    Attributes:
        numbered: Whether every label that has rows is a whole number.
        fold: Whether spellings that differ in case are taken as one.
        merged: Whether any were.
    """

    def __init__(
        self, own: Sequence[Label], others: Sequence[Label], clean: Callable[[str], str], *, fold: bool
    ) -> None:
        """`own` are the spellings that have rows, and `others` those that rows only lead to."""
        self._clean, self.fold = clean, fold
        numbers = [each if type(each) is int else _numeral(each) for each in own]
        self.numbered = None not in numbers
        spellings = [*(() if self.numbered else own), *others]
        shown: dict[Label, list[str]] = defaultdict(list)
        for spelling in spellings:
            shown[self._key(spelling)].append(clean(str(spelling)))
        whole = sorted({key for key in (*(numbers if self.numbered else ()), *shown) if isinstance(key, int)})
        named = {key: texts for key, texts in shown.items() if isinstance(key, str)}
        self.names = [*map(str, whole), *(texts[0] for texts in named.values())]
        self.merged = any(len(set(texts)) > 1 for texts in named.values())
        self._place = dict(zip((*whole, *named), itertools.count()))

    @cached_property
    def own(self) -> list[str] | None:
        """The names, unless they are just 0, 1, 2, ..."""
        return unless_numbers(self.names)

    def places(self, spellings: Iterable[Label]) -> Int[np.ndarray, " spellings"]:
        """The place of each spelling, or -1."""
        keys = (each if self.numbered and type(each) is int else self._key(each) for each in spellings)
        return np.array([self._place.get(key, -1) for key in keys], np.int64)

    def including(self, spellings: Sequence[Label]) -> "Labels":
        """Labels for all these spellings, told apart as ours are."""
        own, others = ((), spellings) if self.numbered else (spellings, ())
        return Labels(own, others, self._clean, fold=self.fold)

    def _key(self, spelling: Label) -> Label:
        if self.numbered and (number := _numeral(spelling)) is not None:
            return number
        text = self._clean(str(spelling))
        return unicodedata.normalize("NFKC", text).casefold() if self.fold else text


def _numeral(cell: Label) -> int | None:
    """The whole number in a cell such as 3, 3.0 or 3.000e+00."""
    if isinstance(cell, int) or (cell.isdecimal() and len(cell) < 16):
        return int(cell)
    return int(float(cell)) if _NUMERAL.fullmatch(cell.strip()) and float(cell).is_integer() else None


def slips(name: str) -> set[str]:
    """A name, and it less any one letter. Two names that are a slip of the hand apart share one of these.

    Digits and words of one or two letters are kept, since they tell apart the members of a series, as in room_a.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rstrip(".,;") if name[:3].isalpha() else name).casefold()
    words = re.findall(r"[^\W\d_]+|(?<=\d)[ _-](?=\d)|-(?![^\W\d])|[^ _-]", spaced)
    whole, found, done = "".join(words) or name, set(), 0
    for word in words if len(name) <= _LONGEST_NAME else ():
        if len(word) > 2 and word.isalpha():
            found |= {whole[:at] + whole[at + 1 :] for at in range(done, done + len(word))}
        done += len(word)
    return found | {whole}


class Lookalikes:
    """Finds what a name may be a typo of, in time that does not grow with the number of names."""

    def __init__(self, names: Sequence[str], sound: Iterable[int]) -> None:
        """`sound` are the places of the names that there is no reason to doubt."""
        self._names, self._sound = names, set(sound)
        self._by_slip: dict[str, list[int]] = defaultdict(list)
        series: dict[tuple[str, str], list[tuple[int, bool]]] = defaultdict(list)
        for at, name in enumerate(names):
            for slip in slips(name):
                self._by_slip[slip].append(at)
            if match := _SERIAL.fullmatch(name):
                series[match[1], match[3]].append((int(match[2]), at in self._sound))
        self._series = {key: sorted(number for number, _ in members) for key, members in series.items()}
        steps = {key: np.diff(sorted(number for number, sound in each if sound)) for key, each in series.items()}
        self._widest = {key: int(each.max()) for key, each in steps.items() if each.size}
        self._numbered = len(self._sound) > 0 and all(_numeral(names[at]) is not None for at in self._sound)

    def near(self, at: int) -> Iterator[int]:
        """The other names that are one slip from this one."""
        alike = (other for slip in sorted(slips(self._names[at])) for other in self._by_slip[slip][:_MOST_ALIKE])
        return (other for other in alike if other != at)

    def oddity(self, at: int, *, once: bool) -> str | None:
        """What is odd about a name, if it looks like a missing value or, being used only `once`, a mistyped number."""
        name = self._names[at]
        if name.startswith("#"):
            return "a row that begins with # is a comment"
        if re.search(r"[\x00-\x1f]|</\w+>|&\w+;", name):
            return "it holds markup or a control character"
        if name.casefold() in ("na", "n/a", "nan", "null", "<na>"):
            return "it looks like a missing value"
        if self._numbered and _numeral(name) is None and re.search(r"^\W*\d|^[lIoO]\d*$", name):
            return "the others are whole numbers"
        if once and (match := _SERIAL.fullmatch(name)) and (key := (match[1], match[3])) in self._widest:
            numbers, number = self._series[key], int(match[2])
            slot = bisect.bisect_left(numbers, number)
            beside = [*numbers[max(slot - 1, 0) : slot], *numbers[slot + 1 : slot + 2]]
            if min(abs(other - number) for other in beside) > _FAR * self._widest[key]:
                return "its number is far from the others"
        return None
