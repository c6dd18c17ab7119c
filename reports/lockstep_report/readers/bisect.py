"""bisect."""

import math
from statistics import fmean

from .. import charts
from ..content import Figure, Item, Panel, Reading, Table, Verdict
from ..source import Record
from ..wording import chance, counted
from .fields import whole

_MEASURES = {"exit": "failed (1) or passed (0)", "time": "seconds"}


def _title(commit: Record) -> str:
    return f"{commit.text('commit')[:10]} {commit.text('subject')}"


def _layer(culprit: Record) -> str:
    return "first in " + culprit.text("layer") if culprit.text("layer") else ""


def _change(change: Record) -> str:
    return (
        f"{change.number('before'):.6g} -> {change.number('after'):.6g}, by "
        f"{change.number('size'):+.3g}, in {counted(change.number('pairs'), 'run')} each"
    )


def _items(document: Record) -> list[Item]:
    items = []
    for culprit in document.records("culprits"):
        details = ["confidence " + chance(culprit.number("confidence"))]
        if "change" in culprit:
            details.append("from its parent: " + _change(culprit.record("change")))
        if "share" in culprit:
            details.append(f"it explains {culprit.number('share'):.0%} of the gap between the ends")
        details += culprit.texts("details")
        items.append(Item(_title(culprit), "found", _layer(culprit), details=details))
    for question in document.records("open"):
        suspects = [
            f"suspect, at {chance(suspect.number('chance'))}: {suspect.text('commit')[:10]}"
            for suspect in question.records("suspects")
        ]
        items.append(Item(question.text("reason"), "open", details=suspects))
    for commit in document.records("untestable"):
        items.append(Item(_title(commit), "note", "untestable", details=[commit.text("reason")]))
    return items


def read_bisect(document: Record, reading: Reading) -> None:
    culprits = document.records("culprits")
    questions = document.records("open")
    runs = counted(document.number("runs"), "run")
    if culprits:
        reading.lower(Verdict.FOUND, "")
        confidence = chance(culprits[0].number("confidence"))
        which = "the culprit" if len(culprits) == 1 else f"the worst of {len(culprits)} culprits"
        reading.headline = f"{which}, at {confidence} after {runs}"
        reading.subject = ", ".join(filter(None, (_title(culprits[0]), _layer(culprits[0]))))
    elif reading.verdict is Verdict.PASS:
        reading.headline = f"no regression, after {runs}"
    else:
        reading.lower(Verdict.NONE, "")
        reading.headline = f"no culprit after {runs}"
        reading.subject = questions[0].text("reason") if questions else ""

    guilty = {culprit.text("commit") for culprit in culprits}
    commits = []
    table = Table(["commit", "subject", "", "position", "runs", "mean", "least", "most"], [], 3)
    roles = {document.text("good"): "good", document.text("bad"): "bad"}
    for entry in sorted(document.records("measurements"), key=lambda m: m.number("position")):
        name = entry.text("commit")
        values = [value for value in entry.numbers("values") if math.isfinite(value)]
        position = whole(entry.number("position"), "position")
        commits.append(charts.Commit(position, name[:7], values, name in guilty))
        if name in guilty:
            table.marked.add(len(table.rows))
        role = "culprit" if name in guilty else roles.get(name, "")
        figures = [f"{f(values):.6g}" if values else "" for f in (fmean, min, max)]
        table.rows.append(
            [name[:10], entry.text("subject"), role, str(position), str(len(values)), *figures]
        )
    panel = Panel("Measurements by commit", items=_items(document), table=table)
    if "gap" in document:
        panel.note = f"From good to bad: {_change(document.record('gap'))}."
    if any(commit.values for commit in commits):
        metric = document.text("metric") or "metric"
        panel.figures.append(Figure("", charts.by_commit(commits, _MEASURES.get(metric, metric))))
    else:
        reading.lower(Verdict.NONE, "nothing was measured")
    reading.panels.append(panel)
