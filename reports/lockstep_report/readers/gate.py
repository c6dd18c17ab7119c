"""gate, and its baselines."""

from collections import Counter

from .. import charts
from ..content import Curve, Figure, Item, Panel, Reading, Verdict
from ..source import Record, printable
from ..wording import counted, percent
from .checks import item_of
from .metrics import metrics_panel
from .speed import MOST_TIMINGS, speed_panel


def _curves(name: str, side: str, seeds: list[Record]) -> list[Curve]:
    """`name` is train/NETWORK/BACKEND."""
    network, _, backend = printable(name).removeprefix("train/").partition("/")
    return [
        Curve(
            f"{network}, in the gate's short trainings",
            f"{backend}, {side}",
            [epoch + 1 for epoch in range(len(seed.numbers("loss")))],
            seed.numbers("loss"),
            seed.numbers("accuracy"),
            "R²" if seed.text("score") == "r2" else "accuracy",
        )
        for seed in seeds
    ]


def _name(comparison: Record) -> str:
    """As `seconds` has it, in a merge of several devices too."""
    device = comparison.text("device")
    return comparison.text("name") + (" on " + device if device else "")


def _item(comparison: Record) -> Item:
    comparison.require("kind", "name", "status")
    kind = comparison.text("kind")
    details = comparison.texts("details")
    if "detectable" in comparison:
        least = comparison.number("detectable")
        size = f"{least:.3f}" if kind in ("accuracy", "stability") else percent(least)
        if kind == "metric":
            size = f"{least:.3g}"
        unit = " of a tolerance" if kind == "error" else ""
        details.append(f"the smallest change that it could have seen: {size}{unit}")
    name = f"{kind}: {_name(comparison)}"
    return Item(name, comparison.text("status"), comparison.text("summary"), details=details)


def _of_kind(comparisons: list[Record], kind: str) -> list[Record]:
    return [each for each in comparisons if each.text("kind") == kind]


def _measured(comparisons: list[Record], kind: str) -> list[Record]:
    return [c for c in _of_kind(comparisons, kind) if "before" in c and "after" in c]


def read_gate(document: Record, reading: Reading) -> None:
    comparisons = document.records("comparisons")
    items = [_item(comparison) for comparison in comparisons]
    tones = Counter(item.tone for item in items)
    total = counted(len(items), "comparison")
    if not items:
        # `--accept` passes without comparing anything.
        if reading.verdict is Verdict.PASS:
            reading.verdict = Verdict.DATA
        reading.headline = "nothing was compared"
    elif tones["fail"]:
        reading.headline = f"{tones['fail']} of {total} failed"
    elif tones["open"]:
        reading.headline = f"no verdict on {tones['open']} of {total}"
    elif reading.verdict is Verdict.PASS:
        reading.headline = f"no drift in {total}"
    reading.panels += [Panel("Comparisons", items=items), metrics_panel(document)]
    dump = document.record("dump")
    if details := dump.texts("details"):
        item = Item(dump.text("layer") or "no tensor is named", "note", details[0], details=details)
        reading.panels.append(Panel("Dumps", items=[item]))
    layers = [each.text("layer") for each in (*_of_kind(comparisons, "dump"), dump)]
    if layer := next(filter(None, layers), ""):
        reading.notes.append("the first tensor that differs: " + layer)
    reading.next_step = document.record("bisect").text("command")

    for side in ("base", "head"):
        record = document.record(side)
        if record.text("commit"):
            reading.environment.append((side, record.text("commit")))
        curves = record.record("curves")
        for name in curves:
            reading.curves += _curves(name, side, curves.records(name))

    runs = document.record("head").record("seconds")
    timings = [
        charts.Timing(
            _name(each),
            each.number("before"),
            each.number("after"),
            _item(each).tone,
            runs.numbers(_name(each)),
        )
        for each in _measured(comparisons, "speed")
    ]
    note = "Red has failed, and amber has no verdict. Each tick is a run."
    reading.panels += speed_panel(timings, note)

    busy = sorted(_measured(comparisons, "busy"), key=lambda each: each.text("status") != "fail")
    bars = {
        f"{_name(each)}, {side}": {"busy": each.number(key)}
        for each in busy[:MOST_TIMINGS]
        for side, key in (("base", "before"), ("head", "after"))
    }
    if bars:
        reading.panels.append(Panel("Device busy time", figures=[Figure("", charts.shares(bars))]))


def read_run_baseline(document: Record, reading: Reading) -> None:
    reading.environment.append(("commit", document.text("commit")))
    reading.headline = "a baseline of " + counted(len(document.records("runs")), "seed")
    reading.subject = ", ".join(document.texts("metrics"))


def read_baseline(document: Record, reading: Reading) -> None:
    columns = ["case", "backend", "kernel", "op", "layer", "status", "used"]
    items = [item_of(row) for row in document.rows("checks", columns)]
    # They are of another revision, so they stay out of the other files' matrix.
    reading.panels.append(Panel("The baseline's ops against backends", items=items))
    trainings, timings = document.record("trainings"), document.record("timings")
    for name in trainings:
        reading.curves += _curves(name, "baseline", trainings.record(name).records("curves"))
    for name in timings:
        if not name.startswith("util/") and (runs := timings.record(name).numbers("seconds")):
            reading.seconds[printable(name)] = runs
    reading.environment.append(("commit", document.text("commit")))
    reading.headline = (
        f"a baseline of {counted(len(items), 'check')}, "
        f"{counted(len(list(trainings)), 'training')} and {counted(len(list(timings)), 'timing')}"
    )
