"""Values that several kinds of file hold."""

import re

from ..content import ErrorMap, MapView
from ..source import Record, UnreadableError


def whole(value: float, name: str) -> int:
    if not value.is_integer():
        raise UnreadableError(f"{name} is {value}, but must be a whole number")
    return int(value)


def wholes(record: Record, key: str) -> list[int]:
    return [whole(value, key) for value in record.numbers(key)]


def error_map(entry: Record) -> ErrorMap | None:
    if "map" not in entry:
        return None
    stored = entry.record("map")
    shape = wholes(stored, "shape")
    views = [
        MapView(wholes(view, "axes"), wholes(view, "cell"), view.texts("rows"))
        for view in stored.records("views")
    ]
    for view in views:
        if not (
            len(view.axes) == len(view.cell) in (1, 2)
            and all(0 <= axis < len(shape) for axis in view.axes)
            and len({len(row) for row in view.rows}) == 1
            and all(re.fullmatch("[0-9]+", row) for row in view.rows)
        ):
            raise UnreadableError("a map is not a grid of digits over its tensor's axes")
    return ErrorMap(shape, views)
