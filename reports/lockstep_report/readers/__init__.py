"""Turns a file of any kind into a Reading. A reader fills that in, and may lower its verdict."""

from collections.abc import Callable

from ..content import Reading, Verdict
from ..source import Record, UnreadableError, load, printable
from ..wording import counted
from . import bisect, checks, gate, processes, speed, tensors, training
from .devices import devices_of

SCHEMA = 1

# Files that hold measurements and no verdict, by their format.
_STORED = {"lockstep-baseline": "baseline", "lockstep-run-baseline": "run-baseline"}

READERS: dict[str, Callable[[Record, Reading], None]] = {
    "baseline": gate.read_baseline,
    "bench": speed.read_bench,
    "bisect": bisect.read_bisect,
    "check": checks.read_check,
    "diff": tensors.read_diff,
    "doctor": processes.read_doctor,
    "eval": training.read_eval,
    "fuzz": checks.read_fuzz,
    "gate": gate.read_gate,
    "golden": checks.read_golden,
    "known": checks.read_known,
    "model": tensors.read_model,
    "replay": checks.read_check,
    "run-baseline": gate.read_run_baseline,
    "selftest": checks.read_selftest,
    "train": training.read_train,
    "util": speed.read_util,
    "watch": processes.read_watch,
}

_VERDICTS = {
    "pass": Verdict.PASS,
    "no-regression": Verdict.PASS,
    "found": Verdict.FOUND,
    "fail": Verdict.FAIL,
    "error": Verdict.ERROR,
    "inconclusive": Verdict.NONE,
    "incomplete": Verdict.NONE,
}


def _identify(document: Record) -> tuple[str, Verdict]:
    if "schema" not in document and "benchmarks" in document:
        return "bench", Verdict.DATA
    if "schema" not in document:
        raise UnreadableError("it is neither a result of Lockstep nor Google Benchmark's JSON")
    if document.number("schema") != SCHEMA:
        version = document.number("schema")
        raise UnreadableError(f"it has version {version:g}, and this program reads {SCHEMA}")
    if kind := _STORED.get(document.text("format")):
        return kind, Verdict.DATA
    document.require("command", "verdict")
    if document.text("command") in _STORED.values():
        raise UnreadableError(f"'{document.text('command')}' is not a command")
    verdict = document.text("verdict")
    if verdict not in _VERDICTS:
        raise UnreadableError(f"its verdict '{verdict}' is not known")
    return document.text("command"), _VERDICTS[verdict]


def _read_merge(document: Record, reading: Reading) -> None:
    devices = document.records("devices")
    if len(devices) < 2:
        return
    # The document's own environment is only that of its first shard.
    reading.environment = []
    for device in devices:
        label = device.text("label")
        reading.notes.append(f"{label}: {device.text('verdict')}")
        facts = device.record("environment").flattened()
        reading.environment += [(f"{label}: {key}", value) for key, value in facts]


def _hold_to_contents(document: Record, reading: Reading) -> None:
    """A stated verdict stands only as far as the rest of the file bears it out."""
    tones = [item.tone for item in reading.items]
    if "fail" in tones:
        reading.lower(Verdict.FAIL, counted(tones.count("fail"), "result") + " failed")
    if errors := document.texts("errors"):
        reading.lower(Verdict.ERROR, "some cases could not be checked")
        reading.notes += errors
    for key, title in (("not_judged", "not judged"), ("waived", "waived")):
        for item in document.records(key):
            details = "; ".join(item.texts("details"))
            reading.notes.append(f"{title}: {item.text('kind')} {item.text('name')}: {details}")
    if unjudged := document.records("not_judged"):
        reading.lower(Verdict.NONE, counted(len(unjudged), "item") + " could not be judged")
    if "open" in tones and reading.verdict is not Verdict.FOUND:
        reading.lower(Verdict.NONE, "no verdict on " + counted(tones.count("open"), "result"))


def _interpret(document: Record, reading: Reading) -> None:
    reading.command, reading.verdict = _identify(document)
    reading.environment = list(document.record("environment").flattened())
    reading.ran_on = devices_of(document, reading.command)
    if "error" in document:
        if reading.verdict in (Verdict.PASS, Verdict.FOUND):
            reading.verdict = Verdict.ERROR
        reading.headline, reading.subject = "it stopped early", document.text("error")
    elif document.text("verdict") == "incomplete":
        reading.headline = "it did not finish: it was killed, or is still running"
    elif reading.command not in READERS:
        reading.lower(Verdict.NONE, "")
        reading.headline, reading.subject = "nothing is drawn for this command", reading.command
    else:
        reading.headline = "its verdict is " + reading.verdict.word
        _read_merge(document, reading)
        READERS[reading.command](document, reading)
        _hold_to_contents(document, reading)
    reading.notes += ["warning: " + warning for warning in document.texts("warnings")]
    if "shard" in document:
        shard = document.record("shard")
        part = f"shard {shard.number('index'):.0f} of {shard.number('count'):.0f}"
        if shard.number("count") != 1:
            reading.lower(Verdict.NONE, f"this is only {part}: join them all with lockstep merge")


def read(path: str) -> Reading:
    """A file that cannot be read gives an error, so that it shows beside the others."""
    reading = Reading(printable(path))
    try:
        _interpret(load(path), reading)
    except (UnreadableError, ArithmeticError, RecursionError) as error:
        cause = printable(str(error))
        return Reading(reading.file, headline="it is unreadable", subject=cause, unreadable=True)
    for panel in reading.panels:
        panel.file = reading.file
    return reading
