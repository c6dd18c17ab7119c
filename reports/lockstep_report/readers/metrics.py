"""The metrics of a user's own command, in a gate with --run."""

from .. import charts
from ..content import Figure, Panel
from ..source import Record, UnreadableError


def _side(metric: Record, label: str) -> charts.Side:
    side = metric.record(label)
    curve = [side.record("curve").numbers(key) for key in ("steps", "mean", "low", "high")]
    if len({len(numbers) for numbers in curve}) > 1:
        raise UnreadableError(f"the {label}'s curve of {metric.text('name')} has unequal lists")
    return charts.Side(label, side.numbers("values"), *curve)


def metrics_panel(document: Record) -> Panel:
    note = (
        "A line is the mean over the seeds, and its band runs from the least to the most. "
        "Each mark is one run."
    )
    panel = Panel("Metrics", note)
    for metric in sorted(document.records("metrics"), key=lambda m: m.text("status") != "fail"):
        sides = [_side(metric, label) for label in ("base", "head")]
        better = "higher" if metric.text("goal") == "maximize" else "lower"
        title = f"{metric.text('name')} ({better} is better): {metric.text('status')}"
        if any(side.steps for side in sides):
            svg = charts.both_curves(sides, metric.number("parts_at"))
            panel.figures.append(Figure(title, svg))
        elif any(side.values for side in sides):
            panel.figures.append(Figure(title, charts.by_seed(sides)))
    return panel
