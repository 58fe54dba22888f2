"""What a table's column, an archive's key or a file's setting stands for, going by its name."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.labels import slips
from euler_jax.io.source import SETTINGS

COLUMNS = ("state", "action", "next_state", "probability", "reward")
OPTIONAL = ("step", "terminated", "available")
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
# Spellings that may bear on the model. Nobody but the caller can say how.
_DOUBTFUL = {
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
_MISSPELT = {slip: role for role in (*OPTIONAL, *SETTINGS) for slip in slips(role.replace("_", "")) if len(slip) > 3}


def plain(name: str) -> str:
    """A name without case or punctuation, except for the prime in s'."""
    return re.sub(
        r"[\W_]", "", re.sub(r"^(\w+)['\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}]$", r"\1prime", name.strip()).lower()
    )


@lru_cache(4096)
def usual(name: str, roles: tuple[str, ...]) -> str | None:
    """The role that a name surely stands for."""
    word = plain(name)
    return next((role for role in roles if re.fullmatch(f"{plain(role)}|{_USUAL.get(role, plain(role))}", word)), None)


def doubtful(name: str, *, by_row: bool) -> str | None:
    """The role that a name which has none may yet have been meant for. Only what is given `by_row` can be a step."""
    word = plain(name)[:100]
    like = (role for role, spellings in _DOUBTFUL.items() if re.fullmatch(spellings, word))
    misspelt = (_MISSPELT[slip] for slip in sorted(slips(word)) if slip in _MISSPELT and not word.startswith("stat"))
    role = usual(name, (*OPTIONAL, *SETTINGS)) or next(like, None) or next(misspelt, None)
    if role == "step" and not by_row:
        return "horizon" if name in ("H", "T") or word.endswith("s") else None
    return role


class Columns:
    """The option `columns`, applied to each table or archive that a model is read from."""

    def __init__(self, given: Mapping[str, Any] | None, options: Collection[str]) -> None:
        """`options` are those that the caller has given, which replace whatever a file says of them."""
        if not isinstance(given, Mapping | None):
            raise InputError(f"columns is {given!r:.60}; it must map our names to the file's, as {{'state': 'from'}}")
        known = dict.fromkeys(("P", "R", *COLUMNS, *OPTIONAL, *STORED, "model"))
        self.given = {
            checks.choice("key of columns", role, known): None if name in (None, "") else str(name)
            for role, name in (given or {}).items()
        }
        self.replaced = {*options, *(("start", "start_sequence") if {"start", "start_sequence"} & {*options} else ())}
        self._unused = {role: name for role, name in self.given.items() if name is not None}
        self._seen: list[str] = []

    def candidates(self, names: Sequence[str], roles: tuple[str, ...]) -> dict[str, list[int]]:
        """For each role, the positions of the names that stand for it."""
        found: dict[str, list[int]] = {}
        for role, wanted in self.given.items():
            if wanted is not None and role in roles:
                exact = [at for at, name in enumerate(names) if name.strip() == wanted]
                if named := exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted) != ""]:
                    found[role] = named
        settled = {*found, *(role for role, name in self.given.items() if name is None)}
        taken = {at for named in found.values() for at in named}
        for at, name in enumerate(names):
            if at not in taken and (role := usual(name, roles)) and role not in settled:
                found.setdefault(role, []).append(at)
        for role in found.keys() & COLUMNS:  # a column that has our own name outranks a short or a vague one
            found[role] = [at for at in found[role] if plain(names[at]) in (plain(role), "prob")] or found[role]
        return found

    def assign(self, names: Sequence[str], roles: tuple[str, ...], kind: str = "column") -> dict[str, int]:
        """The position of each role that is present. Any other name that may bear on the model is refused."""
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
            role = doubtful(name, by_row="step" in roles)
            if role and role not in self.given and role not in self.replaced:
                raise InputError(f"the {kind} {name!r} {_cure(name, role, role in roles)}")
        self._unused = {
            role: name
            for role, name in self._unused.items()
            if role not in position or plain(names[position[role]]) != plain(name)
        }
        self._seen += [name.strip() for name in names]
        return position

    def check_used(self) -> None:
        for role, name in self._unused.items():
            if name in self._seen:
                raise InputError(f"columns takes {role} from {name!r}, but this kind of file cannot hold it there")
            raise InputError(
                f"columns has {name!r} for {role}, which is absent; {checks.suggest(name, self._seen[:30])}"
            )


def _cure(name: str, role: str, readable: bool) -> str:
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
