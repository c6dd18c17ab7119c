"""Numbers as text."""

import math


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def chance(value: float) -> str:
    """Rounded down, since no number of runs makes it certain."""
    return percent(min(1000 * value // 1, 999) / 1000)


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "none"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds / 1e-9:.4g} ns"


def shortened(text: str, most: int) -> str:
    """Names differ at both ends, so the middle goes."""
    if len(text) <= most:
        return text
    return text[: most // 2] + "…" + text[most // 2 + 1 - most :]
