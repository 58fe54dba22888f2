"""Format numbers for the reports."""

import math
from collections.abc import Iterable


def number(value: float | None) -> str:
    """Format with three significant digits, or a whole number in full. Large powers of ten are written as such."""
    if value is None or math.isnan(value):
        return "n/a"
    if 1e5 <= value < math.inf and value == 10 ** round(math.log10(value)):
        return f"10^{round(math.log10(value))}"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value + 0:.3g}"


def numbers(values: Iterable[float], between: str = ", ") -> str:
    return between.join(map(number, values))


def interval(centre: float | None, low: float | None, high: float | None) -> str:
    """Format an estimate, followed by its interval unless it is exact."""
    return number(centre) if low == high == centre else f"{number(centre)} ({number(low)} to {number(high)})"


def slope(value: float) -> str:
    return f"{round(value, 2) + 0:.2f}"
