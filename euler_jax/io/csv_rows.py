"""The header, rows and comments of a CSV table, as people and spreadsheets save it."""

import csv
import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TextIO

from euler_jax.checks import InputError
from euler_jax.io.rows import Rows
from euler_jax.io.table import ROLES, Reading

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 100
_LONGEST_HEADER = 10_000
_ROWS_AT_ONCE = 512  # few enough that the garbage collector never has to trace them twice


class _Header(NamedTuple):
    above: list[str]
    delimiter: str
    names: list[str]


def read_rows(file: TextIO, reading: Reading) -> tuple[Rows, list[list[str]]]:
    """The rows below the header, and the cells of every title and comment."""
    header, below = _find_header(file, reading)
    cells_of = partial(csv.reader, delimiter=header.delimiter, skipinitialspace=True)
    reader, skipped, width = cells_of(below), len(header.above) + 1, len(header.names)
    position, rows = reading.assign(header.names), Rows("line", reading.decimal)
    first, last_is_read = min(position.values()), width - 1 in position.values()
    lines: list[int] = []
    block: list[list[str]] = []

    def flush() -> None:
        if block:
            columns = list(zip(*block, strict=True))
            rows.extend(lines, {role: columns[at] for role, at in position.items()})
            del lines[:], block[:]

    try:
        remarks = list(cells_of(header.above))
        for cells in reader:
            if len(cells) != width or "#" in cells[0] or not cells[first].strip():
                if not (filled := sum(bool(cell.strip()) for cell in cells)):
                    continue
                if cells[0].lstrip().startswith("#"):
                    remarks += [cells] * (filled < max(len(position), 4))  # a longer one is a row, commented out
                    continue
                cells = _fitted(cells, width, last_is_read, skipped + reader.line_num)
            lines.append(skipped + reader.line_num)
            block.append(cells)
            if len(block) == _ROWS_AT_ONCE:
                flush()
    except csv.Error as error:
        line = skipped + reader.line_num
        raise InputError(f"line {line} cannot be split into cells ({error}); look for an unclosed quote") from error
    flush()
    if not len(rows):
        raise InputError("there is nothing below the header; add a row for each transition")
    return rows, remarks


def _find_header(file: TextIO, reading: Reading) -> tuple[_Header, Iterator[str]]:
    """The header, and the lines below it. One in a comment, as NumPy writes it, gives way to a plain one after it."""
    seen: list[str] = []
    commented = nearest = None
    titles, most = 0, 1
    for text in file:
        is_comment = text.lstrip('"').startswith("#")
        likely = len(text) < _LONGEST_HEADER and (len(seen) < 2 * _MOST_TITLE_LINES or "action" in text.lower())
        for delimiter in _DELIMITERS if likely or not is_comment else ():
            cells = next(
                csv.reader([text[:_LONGEST_HEADER].lstrip("# ")], delimiter=delimiter, skipinitialspace=True), []
            )
            found = reading.columns.candidates(cells, ROLES)
            is_prose = delimiter == " " and 2 * len(found) <= len(cells) + reading.of_rewards
            if not reading.missing(found) and not (is_prose and reading.of_rewards):
                if not is_comment:
                    return _Header(seen, delimiter, cells), file
                commented = commented or _Header(seen.copy(), delimiter, cells)
            elif len(found) > most and not is_prose:
                nearest, most = (len(seen) + 1, cells), len(found)
        seen.append(text)
        titles += not is_comment
        if titles > _MOST_TITLE_LINES or (commented and not is_comment and text.strip()):
            break
    if commented:
        return commented, itertools.chain(seen[len(commented.above) + 1 :], file)
    if nearest:
        reading.assign(nearest[1], f"the header on line {nearest[0]}")
    raise InputError(
        f"no header was found; begin the table with the line {','.join(reading.needed)}, or name its columns with "
        "the option columns. We read tables with a row for each transition, and arrays P and R in a .npz archive"
    )


def _fitted(cells: list[str], width: int, last_is_read: bool, line: int) -> list[str]:
    """A row at the header's width. Spare empty cells may go, unless a split number could hide in an unread column."""
    if len(cells) > width and ("".join(cells[width:]).strip() or not last_is_read):
        raise InputError(
            f"line {line} has {len(cells)} cells and the header has {width}; "
            "write any decimal comma as a point, and quote any name that holds the delimiter"
        )
    return (cells + [""] * width)[:width]
