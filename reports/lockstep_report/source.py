"""Reads JSON. Every value is checked as it is taken, and every text is made safe to show."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Controls, marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class UnreadableError(Exception):
    """Its message gives the place and the cause, but not the file."""


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _checked(value: object, kind: type[T], place: str) -> T:
    if not isinstance(value, kind):
        raise UnreadableError(f"{place} is {json.dumps(value)[:40]}, but must be {_KINDS[kind]}")
    return value


def _number(value: object, place: str) -> float:
    """What is not finite is written as text, or as null."""
    if value is None:
        return math.nan
    if value in ("inf", "-inf", "nan", "-nan") or type(value) in (int, float):
        return float(str(value))
    raise UnreadableError(f"{place} is {json.dumps(value)[:40]}, but must be a number")


class Record:
    """A JSON object. A key that is absent or null reads as empty, or as NaN."""

    def __init__(self, value: object, place: str = "") -> None:
        self._members: dict[str, Any] = _checked(value, dict, place or "it")
        self._prefix = place + "." if place else ""

    def __contains__(self, key: str) -> bool:
        return self._members.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        """The keys as they are written, so show them through `printable`."""
        return iter(self._members)

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self:
                raise UnreadableError(f"{self._prefix}{key} is missing")

    def text(self, key: str) -> str:
        return printable(self._take(key, str))

    def flag(self, key: str) -> bool:
        return self._take(key, bool)

    def number(self, key: str) -> float:
        return _number(self._members.get(key), self._prefix + key)

    def record(self, key: str) -> "Record":
        return Record(self._take(key, dict), self._prefix + key)

    def texts(self, key: str) -> list[str]:
        return [printable(_checked(value, str, place)) for value, place in self._elements(key)]

    def numbers(self, key: str) -> list[float]:
        return [_number(value, place) for value, place in self._elements(key)]

    def records(self, key: str) -> list["Record"]:
        return [Record(value, place) for value, place in self._elements(key)]

    def rows(self, key: str, columns: list[str]) -> list["Record"]:
        """A list of lists, read as if each had these keys."""
        return [
            Record(dict(zip(columns, _checked(value, list, place), strict=False)), place)
            for value, place in self._elements(key)
        ]

    def flattened(self) -> Iterator[tuple[str, str]]:
        """Each plain value below it, with its path."""
        for key, value in self._members.items():
            if isinstance(value, dict):
                for path, text in Record(value).flattened():
                    yield f"{printable(key)}: {path}", text
            elif value not in ("", None, []):
                text = value if isinstance(value, str) else json.dumps(value)
                yield printable(key), printable(text)

    def _take(self, key: str, kind: type[T]) -> T:
        value = self._members.get(key)
        return kind() if value is None else _checked(value, kind, self._prefix + key)

    def _elements(self, key: str) -> Iterator[tuple[object, str]]:
        for index, value in enumerate(self._take(key, list)):
            yield value, f"{self._prefix}{key}[{index}]"


def load(path: str) -> Record:
    if path == "/dev/stdin":
        # The program gives us no standard input, but says where its own is.
        path = os.environ.get("LOCKSTEP_STDIN", path)
    try:
        # Given bytes, the parser sees to byte order marks and UTF-16.
        data = Path(path).read_bytes()
        if not data.strip():
            raise UnreadableError("it is empty")
        return Record(json.loads(data))
    except OSError as error:
        raise UnreadableError(f"cannot read it: {error.strerror}") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UnreadableError(f"{place}: it is not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not JSON: {error}") from error
