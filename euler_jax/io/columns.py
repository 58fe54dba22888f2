"""Work out from its name what a column, an archive's key or a setting means. That meaning is called its role."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.rows import Rows
from euler_jax.io.source import SETTINGS

COLUMNS = ("state", "action", "next_state", "probability", "reward")
OPTIONAL = ("step", "terminated", "available")
ROLES = (*COLUMNS, *OPTIONAL)
REWARD_KEYS = ("step", "state", "action", "next_state")
STORED = (*SETTINGS, "name", "state_names", "action_names")

_START = r"(start|starting|init|initial)(state)?(dist|distrib|distribution|probs?|probability|probabilities)?"
# Spellings that can mean only one thing, without case or punctuation. Each name also stands for itself.
_USUAL = {
    "P": r"p|transitions?|transition(matrix|probs|probabilities)",
    "R": r"r|rewards?|rewardmatrix",
    "state": r"s|from|source|src|(id)?statefrom|(from|source|current)state|stateid",
    "action": r"a|act|idaction|actionid",
    "next_state": r"(s|state)(prime|next)|sp|ns|to|next|nexts|target|dst|dest|destination|successor|(id)?stateto"
    r"|(to|new|target|successor)state|nextstateid",
    "probability": r"p|pr|probs?|proba|probabilities|transition(prob|probability)",
    "reward": r"r|rew|rewards",
    "step": r"stage|timestep",
    "terminated": r"done|terminal",
    "start": rf"{_START}|isd|d0",
    "discount": r"gamma|discountfactor",
}
# Spellings that may affect the model. They are refused until the caller says what they mean.
_SUSPECT = {
    "model": r"(id)?(outcome|model|mdp|scenario)(id|index)?",
    "step": r"[th]|s[tep]{2,4}|time|(time)?(steps?|stage|period|epoch)(id|idx|index|number)?|timeindex",
    "terminal_reward": r"(terminal|final|salvage)(rewards?|values?|costs?|payoffs?)",
    "terminated": r".*(termina|absorb|truncat).*|(is|episode)?(dones?|ends?|ended|final|goals?)(states?|flag|mask)?",
    "available": r".*(avail|mask).*|(is)?(in|il)?(valid|legal|allowed|feasible|admissible|enabled)(actions?)?",
    "discount": r".*(discount|gamma).*|beta",
    "start": rf"(is)?{_START}s?|(p|s|mu|rho|nu|pi)(0|init)|mu|rho",
    "horizon": r".*horizon.*|max(episode)?steps|episodelength|timelimit",
    "reward_sd": r"(r|rewards?|noise)?(sd|std|stdev|stddev|sigma|var|variance|noise)",
    "reward": r"costs?|penalty",
}
_REMARK = re.compile(r"|unnamed\d+|index|id|notes?|comments?|remarks?|description")


def _normalised(name: str) -> str:
    """Remove case and punctuation from a name, and spell out the prime in s'."""
    name = re.sub(r"^(\w+)['\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}]$", r"\1prime", name.strip())
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(4096)
def role_of(name: str, roles: tuple[str, ...]) -> str | None:
    """Return the one of these roles that a name surely stands for, or None."""
    word = _normalised(name)
    for role in roles:
        if word == _normalised(role) or (role in _USUAL and re.fullmatch(_USUAL[role], word)):
            return role
    return None


def suspected_role(name: str, *, is_column: bool) -> str | None:
    """Return the role that an unknown name may have been meant for, or None. Only a column can give the step."""
    word, roles = _normalised(name)[:100], (*OPTIONAL, *SETTINGS)
    similar = (role for role, spellings in _SUSPECT.items() if re.fullmatch(spellings, word))
    role = role_of(name, roles) or next(similar, None)
    if role is None and not word.startswith("stat"):  # "state" and "status" are no misspellings of "start".
        role = next((role for role in roles if _is_misspelling(word, _normalised(role))), None)
    if role == "step" and not is_column:
        return "horizon" if name in ("H", "T") or word.endswith("s") else None
    return role


def _is_misspelling(word: str, role: str) -> bool:
    """Tell whether a word differs from a role's name by no more than about one letter."""
    return difflib.SequenceMatcher(None, word, role).ratio() >= (len(role) - 1) / len(role)


class Columns:
    """The option `columns`, applied to each table or archive that a model is read from.

    Attributes:
        given: The file's name for each role that the caller mentioned, or None if the file has no such thing.
        replaced: The settings that the caller gave, which replace whatever a file says of them.
    """

    def __init__(self, given: Mapping[str, Any] | None, options: Collection[str]) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError(f"columns is {given!r:.60}; it must map our names to the file's, as {{'state': 'from'}}")
        known = dict.fromkeys(("P", "R", *COLUMNS, *OPTIONAL, *STORED, "model"))
        self.given = {
            checks.choice("key of columns", role, known): None if name in (None, "") else str(name)
            for role, name in (given or {}).items()
        }
        self.replaced = set(options)
        if self.replaced & {"start", "start_sequence"}:
            self.replaced |= {"start", "start_sequence"}
        self._unused = {role: name for role, name in self.given.items() if name is not None}
        self._seen: list[str] = []

    def candidates(self, names: Sequence[str], roles: tuple[str, ...]) -> dict[str, list[int]]:
        """Find, for each role, the positions of the names that stand for it."""
        found: dict[str, list[int]] = {}
        for role, wanted in self.given.items():
            if wanted is not None and role in roles:
                exact = [at for at, name in enumerate(names) if name.strip() == wanted]
                alike = [at for at, name in enumerate(names) if _normalised(name) == _normalised(wanted) != ""]
                if named := exact or alike:
                    found[role] = named
        settled = {*found, *(role for role, name in self.given.items() if name is None)}
        taken = {at for named in found.values() for at in named}
        for at, name in enumerate(names):
            if at not in taken and (role := role_of(name, roles)) and role not in settled:
                found.setdefault(role, []).append(at)
        for role in found.keys() & COLUMNS:  # A column with the role's own name outranks a short or a vague one.
            preferred = [at for at in found[role] if _normalised(names[at]) in (_normalised(role), "prob")]
            found[role] = preferred or found[role]
        return found

    def assign(self, names: Sequence[str], roles: tuple[str, ...], kind: str = "column") -> dict[str, int]:
        """Find the position of each role that is present, and refuse any other name that may affect the model."""
        found = self.candidates(names, roles)
        for role, named in found.items():
            if len(named) > 1 and (role not in self.replaced or role in OPTIONAL):
                first, second = (names[at].strip() for at in named[:2])
                raise InputError(
                    f"it has the {kind} {role} twice, as {first!r} and {second!r}; remove one, or choose as in "
                    f"columns={{{role!r}: {second!r}}}"
                )
        position = {role: named[0] for role, named in found.items()}
        if len(set(position.values())) < len(position):
            raise InputError(f"columns is {self.given}, which gives one {kind} two meanings; give it one")
        for name in (name.strip() for at, name in enumerate(names) if at not in position.values()):
            role = suspected_role(name, is_column="step" in roles)
            if role and role not in self.given and role not in self.replaced:
                raise InputError(f"the {kind} {name!r} {_cure(name, role, role in roles)}")
        self._unused = {
            role: name
            for role, name in self._unused.items()
            if role not in position or _normalised(names[position[role]]) != _normalised(name)
        }
        self._seen += [name.strip() for name in names]
        return position

    def check_used(self) -> None:
        """Refuse an entry of the option that no table or archive has used."""
        for role, name in self._unused.items():
            if name in self._seen:
                raise InputError(f"columns takes {role} from {name!r}, but this kind of file cannot hold it there")
            raise InputError(
                f"columns has {name!r} for {role}, which is absent; {checks.suggest(name, self._seen[:30])}"
            )


@dataclass(frozen=True)
class TableOptions:
    """How to read one table.

    Attributes:
        columns, decimal: The caller's options of these names.
        rewards: The rows of a second table, which holds this table's rewards.
        is_reward_table: Whether this is that second table.
    """

    columns: Columns
    decimal: str
    rewards: Rows | None = None
    is_reward_table: bool = False

    @property
    def needed(self) -> tuple[str, ...]:
        """The columns that the table must have. In a table of rewards, any of `REWARD_KEYS` will do for the state."""
        if self.is_reward_table:
            return "state", "reward"
        return COLUMNS if self.rewards is None else COLUMNS[:-1]

    def missing(self, found: Collection[str]) -> list[str]:
        """List the needed columns that are not among the roles found."""
        is_keyed = self.is_reward_table and any(key in found for key in REWARD_KEYS)
        return [role for role in self.needed if role not in found and not (is_keyed and role == "state")]

    def assign(self, header: Sequence[str], subject: str = "it") -> dict[str, int]:
        """Find the position of each column that is read. An error calls the header `subject`."""
        if missing := self.missing(self.columns.candidates(header, ROLES)):
            cure = f"Name yours as in columns={{{missing[0]!r}: ...}}"
            if missing == ["reward"] and not self.is_reward_table:
                cure += ", or pass a table of them as rewards"
            elif {"next_state", "probability"} <= set(missing):
                cure += ". If it has a column for each next state, reshape it with pandas.melt"
            raise InputError(
                f"{subject} has no column {' or '.join(missing)} among {', '.join(header):.200}; it needs "
                f"{', '.join(self.needed)}, and a row for each {'reward' if self.is_reward_table else 'transition'}. "
                + cure
            )
        position = self.columns.assign(header, ROLES)
        if self.rewards is not None and "reward" in position:
            raise InputError(f"it has the column {header[position['reward']]!r}, and rewards is given too; keep one")
        read = [position.get(role) for role in (*REWARD_KEYS, "reward")]
        for at, name in enumerate(header):
            if self.is_reward_table and at not in read and not _REMARK.fullmatch(_normalised(name)):
                raise InputError(
                    f"the column {name!r} is none of {', '.join(REWARD_KEYS)} or reward; remove it, "
                    "or say which it is with the option columns"
                )
        return position


def _cure(name: str, role: str, readable: bool) -> str:
    """Complete the message about a name that may have a role, which this kind of file may or may not hold."""
    if role == "reward" and readable:
        return (
            "may bear on the reward; fold it in and remove it, or confirm the reward as in columns={'reward': 'reward'}"
        )
    drop = f"if it does not, pass columns={{{role!r}: None}}"
    if role == "model":
        return f"may number several models, and only one can be read; keep one model's rows and remove it, or, {drop}"
    use = f"pass columns={{{role!r}: {name!r}}}" if readable else f"pass the option {role}"
    if not readable and role not in SETTINGS:
        use = "put it in a table of transitions"
    return f"may give the model's {role!r}; if it does, {use}, and {drop}"
