"""Read and write a model as a CSV file: a table of transitions, and rows of settings that begin with #."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io import source, table
from euler_jax.io.columns import ROLES, Columns, TableOptions, role_of, suspected_role
from euler_jax.io.rows import Rows, boolean, number
from euler_jax.io.source import FORMAT, FORMAT_VERSION, ROW_COUNT, SETTINGS, Source
from euler_jax.mdp import names
from euler_jax.mdp.model import MDP

MAX_BYTES = 500_000_000
_MEMORY_PER_BYTE = 8
_ROWS_PER_WRITE = 100_000
_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 100
_MAX_HEADER_LENGTH = 10_000
_VERSION = f"{FORMAT} format"
_KEYS = (_VERSION, ROW_COUNT, "name", *(key for key in SETTINGS if key != "available"))
_COMMENT = r' *"? *(?:#|```)'  # A table that was copied from Markdown may bring its fence.
# A name, and then any separator and values; or a name, a space and one number.
_SETTING = re.compile(r"(#?)\s*([^\W\d][\w -]{0,40}?) *(?:([:=,;\t])(.*)| ([-+.\d]+))?")
_PROSE = re.compile(r"[^\W\d] [^\W\d]|^//")  # Two words, or the rest of a URL.
_DISCOUNT = re.compile(r"(discount|gamma|\N{GREEK SMALL LETTER GAMMA})\D{0,20}\d?[.,]\d", re.IGNORECASE)

SettingRows = dict[str, list[list[str]]]  # For each setting, the values on each of its rows.


def write(mdp: MDP, path: Path) -> None:
    """Write a model. The last line counts the rows, so that a copy that has lost any is refused."""
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    states = list(map(_escaped, mdp.state_names)) if mdp.state_names else range(mdp.states)
    actions = list(map(_escaped, mdp.action_names)) if mdp.action_names else range(mdp.actions)
    settings = [(f"# {key}", *values) for key, *values in _written_settings(mdp, states)]
    columns = source.stored_columns(mdp)
    count = len(columns["state"])

    def transitions() -> Iterator[Sequence[Any]]:
        labels = {"state": states, "action": actions, "next_state": states}
        for first in range(0, count, _ROWS_PER_WRITE):
            block = {role: column[first : first + _ROWS_PER_WRITE].tolist() for role, column in columns.items()}
            block |= {role: map(labels[role].__getitem__, block[role]) for role in labels}
            yield from zip(*block.values(), strict=True)

    lines = itertools.chain(settings, [columns], transitions(), [(f"# {ROW_COUNT}", len(settings) + count)])
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(delimiter.join(map(str, cells)) + "\n" for cells in lines)
    _checked_size(path)


def _written_settings(mdp: MDP, states: Sequence[Any]) -> Iterator[Sequence[Any]]:
    yield _VERSION, FORMAT_VERSION
    for key, value in source.stored_settings(mdp).items():
        if key in ("start", "terminal_reward"):
            yield from ((key, states[state], float(value[state])) for state in np.flatnonzero(value).tolist())
        elif key == "start_sequence":
            yield from ((key, states[state]) for state in value)
        elif key == "reward_range":
            yield key, *value
        elif key != "name":
            yield key, value
        elif names.tidy(value):
            yield key, _escaped(names.tidy(value))


def _escaped(name: str) -> str:
    """Quote a name for a cell. An apostrophe keeps a spreadsheet from reading it as a formula, a number or a date."""
    text = name if name[:1].isalpha() else f"'{name}"
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[,;"]', text) else text


def _unescaped(cell: str) -> str:
    return names.tidy(cell).removeprefix("'")


def _checked_size(path: Path) -> int:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"the table takes {size / 1e6:,.0f} MB and the limit is {MAX_BYTES / 1e6:,.0f} MB; use .npz")
    return size


def read(path: Path, options: TableOptions) -> Source:
    """Read a model."""
    rows, given = load(path, options)
    version = _whole("the format version", given.pop(_VERSION)[0][0], options.decimal) if _VERSION in given else None
    given.pop(ROW_COUNT, None)
    is_uncounted = version is not None and version < 3  # Such a file can be checked only for what it always had.
    if is_uncounted:
        present = {key.removesuffix("_sequence") for key in (*given, *options.columns.replaced)}
        if lost := sorted({"horizon", "start", "reward_noise", "reward_range"} - present):
            raise InputError(f"it has lost the row '# {lost[0]}' that to_file wrote; restore it, or pass that option")
    if version is not None:
        rows.clean = _unescaped
    found = table.read(rows, options, complete=is_uncounted)
    given = {key: values for key, values in given.items() if key not in options.columns.given}
    settings = _parse_settings(given, found.settings["state_names"], rows.clean, options.decimal)
    return replace(found, settings={"name": path.stem if version is None else None} | found.settings | settings)


def load(path: Path, options: TableOptions) -> tuple[Rows, SettingRows]:
    """Read a file's table and its rows of settings, and refuse it if it has lost rows since `to_file` wrote it."""
    checks.memory("reading it", _MEMORY_PER_BYTE * _checked_size(path), "use .npz")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8") from error
    if not text or text.isspace():
        raise InputError("it is empty; it needs a header, and a row for each transition")
    if "\0" in text:  # pandas would silently end a cell there.
        raise InputError("it holds null bytes, so it is damaged or is not UTF-8 text; save it again as CSV UTF-8")
    header = _find_header(text, options)
    position = options.assign(header.names)
    body, comments = _without_comments(text[header.end :], header.delimiter)
    del text
    frame = _parse_table(body, header, last_is_read=len(header.names) - 1 in position.values())

    remarks = [_split(line, header.delimiter) for line in header.titles]
    for cells in (_split(line, header.delimiter) for line in comments):
        is_row = sum(bool(cell.strip()) for cell in cells) >= max(len(position), 4)  # It has been commented out.
        if not is_row or "start_sequence" in cells[0]:
            remarks.append(cells)
    settings = _find_settings(remarks, options.columns)
    version, written = (
        _whole(key, settings[key][0][0], options.decimal) if key in settings else None for key in (_VERSION, ROW_COUNT)
    )
    source.check_stored(version, written, len(frame) + sum(len(settings[key]) for key in settings.keys() - {ROW_COUNT}))
    if frame.empty:
        raise InputError("there is nothing below the header; add a row for each transition")
    cells = {role: frame[at].to_numpy() for role, at in position.items()}
    return Rows(cells, frame.index.to_numpy(), "line", options.decimal), settings


class _Header(NamedTuple):
    """A table's header: the lines above it, its delimiter and cells, and the offset of the line below it."""

    titles: list[str]
    delimiter: str
    names: list[str]
    end: int


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"the line {line!r:.40} cannot be split into cells ({error}); shorten it") from error


def _find_header(text: str, options: TableOptions) -> _Header:
    """Find the first line that names the columns. A comment may, as NumPy writes it, unless a plain line follows."""
    above: list[str] = []
    commented = None
    nearest, nearest_score, titles = None, (0, 0), 0
    for match in re.finditer(r"(.*)\n?", text):
        line = match[1]
        is_comment = re.match(_COMMENT, line) is not None
        # A file from `to_file` may have a million rows of settings, which are not worth splitting.
        is_worth_splitting = not is_comment or len(above) < 2 * _MAX_TITLE_LINES or "action" in line.lower()
        for delimiter in _DELIMITERS if is_worth_splitting else ():
            cells = _split(line[:_MAX_HEADER_LENGTH].lstrip("# "), delimiter)
            found = options.columns.candidates(cells, ROLES)
            is_prose = delimiter == " " and 2 * len(found) <= len(cells) + options.is_reward_table
            if not options.missing(found) and not (is_prose and options.is_reward_table):
                if not is_comment:
                    return _Header(above, delimiter, cells, match.end())
                commented = commented or _Header(above.copy(), delimiter, cells, match.end())
            elif not is_prose and _may_be_header(cells, found, is_comment) and (len(found), len(cells)) > nearest_score:
                nearest, nearest_score = (len(above) + 1, cells), (len(found), len(cells))
        above.append(line)
        titles += not is_comment
        if titles > _MAX_TITLE_LINES or (commented and not is_comment and line.strip()):
            break
    if commented:
        return commented
    if nearest:
        options.assign(nearest[1], f"the header on line {nearest[0]}")  # This names the columns that it lacks.
    raise InputError(
        f"no header was found; begin the table with the line {','.join(options.needed)}, or name its columns with "
        "the option columns. A table needs a row for each transition, and arrays P and R go in a .npz archive"
    )


def _may_be_header(cells: list[str], found: dict[str, list[int]], is_comment: bool) -> bool:
    """Tell a header with unknown names from a row of data, in which a name such as "a" may look like a column's."""
    if len(cells) < 2 or is_comment:
        return len(found) > 1
    has_numbers = any(re.fullmatch(r"[-+.\d][-+.,\d/%eE]*", cell.strip()) for cell in cells)
    return not has_numbers or any("state" in cells[at].lower() for each in found.values() for at in each)


def _without_comments(body: str, delimiter: str) -> tuple[str, list[str]]:
    """Blank the lines that begin with #, and return them. pandas's own option would also cut a name such as a#1."""
    if "#" not in body and "```" not in body:
        return body, []
    comments = []

    def blank(match: re.Match[str]) -> str:
        if match["comment"] is None:
            return match[0]
        comments.append(match["comment"])
        return ""

    # A quoted cell is matched too, since it may span lines, one of which begins with #.
    quoted = rf'|(?<![^\n {delimiter}])"[^"]*(?:""[^"]*)*"' if '"' in body else ""
    return re.sub(rf"(?m)^(?P<comment>{_COMMENT}.*){quoted}", blank, body), comments


def _parse_table(body: str, header: _Header, last_is_read: bool) -> pd.DataFrame:
    """Split the text below the header into cells. Rows are indexed by line number, and blank ones are dropped."""
    delimiter, width, first_line = header.delimiter, len(header.names), len(header.titles) + 1
    if last_is_read and (f"{delimiter}\n" in body or f"{delimiter} \n" in body or body.endswith(delimiter)):
        # Spare empty cells may go, unless the fraction of a number such as 0,5 could then hide in an unread column.
        body = "\n".join(line.rstrip(f"{delimiter} ") for line in body.split("\n"))
    try:
        frame = pd.read_csv(
            io.BytesIO((delimiter.join("x" * width) + "\n" + body).encode()),  # The first line sets the width.
            sep=delimiter,
            header=None,
            dtype=object,
            na_filter=False,  # A state may be named NA.
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if long := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise InputError(
                f"line {first_line - 1 + int(long[1])} has {long[2]} cells and the header has {width}; "
                "write any decimal comma as a point, and quote any name that holds the delimiter"
            ) from error
        row = re.search(r"row (\d+)", str(error))
        place = f"line {first_line + int(row[1])}" if row else "it"
        raise InputError(f"{place} cannot be split into cells; look for an unclosed quote") from error
    frame.index += first_line
    if len(frame) < body.count("\n") + 1 + (not body.endswith("\n")):  # Some quoted cell spans lines.
        frame.index += frame.map(lambda cell: cell.count("\n")).sum(axis=1).cumsum().shift(fill_value=0).to_numpy()
    blank = frame = frame.iloc[1:]
    for column in frame:
        blank = blank[blank[column].isin([cell for cell in blank[column].unique() if not cell.strip()])]
    return frame.drop(blank.index)


def _find_settings(remarks: list[list[str]], columns: Columns) -> SettingRows:
    """Collect the rows such as `# horizon,20` or `# horizon: 20` from the titles and comments.

    Any other is ignored, unless it seems to set something that the caller has said nothing of.
    """
    found: SettingRows = {}
    for cells in remarks:
        is_comment, name, values = _name_and_values(cells)
        key = role_of(name, _KEYS) if is_comment else None
        if key and values:
            found.setdefault(key, []).append(values)
            continue
        if key == name.lower() != "start":  # A bare "# start" may be a heading for that state's rows.
            raise InputError(f"the row {cells[0]!r} has no value; put one in the next cell")
        text = ",".join(cells)
        key = None
        if _DISCOUNT.search(text):
            key = "discount"
        elif values and not any(map(_PROSE.search, values)):
            key = suspected_role(name, is_column=False)
        if key in (*SETTINGS, "terminated") and key not in (*columns.given, *columns.replaced):
            cure = f"write it as '# {key},...', or pass that option" if key in _KEYS else "put it in a column"
            raise InputError(
                f"the row {text!r:.60} may give the model's {key!r}; if it does, {cure}, and if it does not, pass "
                f"columns={{{key!r}: None}}"
            )
    return found


def _name_and_values(cells: list[str]) -> tuple[bool, str, list[str]]:
    """Split a row that has the form of a setting. Return whether it begins with #, its name and its values."""
    if len(cells) > 1 and cells[0] == "#":  # The delimiter is a space.
        cells = [f"#{cells[1]}", *cells[2:]]
    if not cells or not (match := _SETTING.fullmatch(cells[0].strip())):
        return False, "", []
    mark, name, separator, inline, lone = match.groups()
    rest = [*(inline.split(separator) if separator else [lone or ""]), *cells[1:]]
    return bool(mark), name, [cell for cell in rest if cell.strip() not in ("", ":", "=")]


def _parse_settings(
    given: SettingRows, state_names: Sequence[str] | None, clean: Callable[[str], str], decimal: str
) -> dict[str, Any]:
    """Convert the cells of each setting to the value that `assemble` takes."""

    def state(cell: str) -> str | int:
        return clean(cell) if state_names else _whole("a state in the settings", _unescaped(cell), decimal)

    def exactly(key: str, count: int) -> list[str]:
        if len(cells := [cell for row in given[key] for cell in row]) != count:
            raise InputError(f"the setting {key} has the values {cells!r:.60}; it takes {count}")
        return cells

    def by_state(key: str) -> dict[str | int, float]:
        rows = [[*row, "1"] if key == "start" and len(row) == 1 else row for row in given[key]]
        if any(len(row) != 2 for row in rows) or len({state(row[0]) for row in rows}) < len(rows):
            raise InputError(
                f"the rows of {key} repeat a state or are the wrong length; give each a state and a number"
            )
        return {state(cell): number(key, amount, decimal) for cell, amount in rows}

    parsers: dict[str, Callable[[str], Any]] = {
        "name": lambda key: clean(", ".join(given[key][-1])),
        "horizon": lambda key: _whole(key, exactly(key, 1)[0], decimal),
        "reward_noise": lambda key: exactly(key, 1)[0].strip().lower(),
        "reward_range": lambda key: tuple(number(key, cell, decimal) for cell in exactly(key, 2)),
        "known_end": lambda key: boolean(key, exactly(key, 1)[0]),
        "start": by_state,
        "terminal_reward": by_state,
        "start_sequence": lambda key: [state(cell) for row in given[key] for cell in row],
    }
    return {key: parsers[key](key) if key in parsers else number(key, exactly(key, 1)[0], decimal) for key in given}


def _whole(what: str, text: str, decimal: str) -> int:
    if not (value := number(what, text, decimal)).is_integer():
        raise InputError(f"{what} is {text!r}; it must be a whole number")
    return int(value)
