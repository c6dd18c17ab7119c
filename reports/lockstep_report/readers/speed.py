"""bench, any other Google Benchmark, and util."""

import math
from statistics import median

from .. import charts
from ..content import Figure, Item, Panel, Reading, Table, Verdict
from ..source import Record, UnreadableError, printable
from ..wording import counted, duration, percent

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
MOST_TIMINGS = 30


def speed_panel(timings: list[charts.Timing], note: str) -> list[Panel]:
    """Empty if there is nothing to draw."""
    timings = [t for t in timings if 0 < t.before < math.inf and 0 < t.after < math.inf]
    if not timings:
        return []
    if len(timings) > MOST_TIMINGS:
        note += f" These are the {MOST_TIMINGS} of {len(timings)} that failed or changed most."
    timings.sort(key=lambda t: (t.tone != "fail", -abs(math.log(t.after) - math.log(t.before))))
    figure = Figure("", charts.speed(timings[:MOST_TIMINGS]))
    return [Panel("Speed against the baseline", note, figures=[figure])]


def _seconds(run: Record) -> float:
    run.require("real_time")
    unit = run.text("time_unit") or "ns"
    if unit not in _UNITS:
        raise UnreadableError(f"the time_unit '{unit}' is not known")
    # As in gate and bisect, the time that other programs took is left out.
    steady = run.number("steady_share") if "steady_share" in run else 1
    return run.number("real_time") * _UNITS[unit] * steady


def read_bench(document: Record, reading: Reading) -> None:
    failures = {}
    means = {}
    labels = {}
    for run in document.records("benchmarks"):
        name = run.text("run_name") or run.text("name")
        labels[name] = run.text("label")
        if run.flag("error_occurred"):
            failures[name] = Item(name, "fail", details=[run.text("error_message")])
        elif run.text("aggregate_name") == "mean":
            means[name] = _seconds(run)
        elif not run.text("aggregate_name") and not run.flag("skipped"):
            reading.seconds.setdefault(name, []).append(_seconds(run))
    for name, mean in means.items():
        reading.seconds.setdefault(name, [mean])

    reading.headline = counted(len(reading.seconds), "benchmark") + " timed"
    if failures:
        reading.lower(Verdict.FAIL, "")
        reading.headline = f"{counted(len(failures), 'benchmark')} failed, and got no time"
    elif not reading.seconds:
        reading.lower(Verdict.NONE, "nothing was timed")
    rows = [
        [name, labels[name], *(duration(f(runs)) for f in (median, min, max)), str(len(runs))]
        for name, runs in reading.seconds.items()
    ]
    table = Table(["benchmark", "", "median", "least", "most", "runs"], rows, 2)
    reading.panels.append(Panel("Benchmarks", items=list(failures.values()), table=table))


def read_util(document: Record, reading: Reading) -> None:
    document.require("busy")
    busy = document.number("busy")
    name = f"{document.text('network')} on {document.text('backend')}"
    reading.headline, reading.subject = f"the device is busy {percent(busy)} of the time", name
    idle = document.record("idle")
    parts = {"busy": busy} | {"idle: " + printable(cause): idle.number(cause) for cause in idle}
    findings = [
        Item(finding.text("cause"), "fail", finding.text("layer"), details=[finding.text("text")])
        for finding in document.records("findings")
    ]
    counts = ("launches", "bytes_to_device", "bytes_from_device", "synchronisations")
    rows = [
        [
            layer.text("layer"),
            duration(layer.number("busy_seconds")),
            f"{1e-9 * layer.number('flops_per_second'):.2f}",
            *(f"{layer.number(key):,.0f}" for key in counts),
        ]
        for layer in document.records("layers")
    ]
    headers = ["in each step", "busy", "GFLOP/s", "launches", "bytes in", "bytes out", "waits"]
    note = f"A step takes {duration(document.number('step_seconds'))}."
    figure = Figure("", charts.shares({name: parts}))
    reading.panels.append(Panel("Device busy time", note, findings, [figure], Table(headers, rows)))
