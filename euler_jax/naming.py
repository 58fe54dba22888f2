"""Readable labels made from a name and its settings."""

from collections.abc import Mapping
from typing import Any


def label(name: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """`name(option=value, ...)` with the defaults left out, so that a new option renames nothing."""
    changed = [f"{key}={value}" for key, value in options.items() if key not in defaults or value != defaults[key]]
    return f"{name}({', '.join(changed)})" if changed else name
