"""train and eval."""

from ..content import Curve, Panel, Reading, Table, Verdict
from ..source import Record
from ..wording import counted


def _score(document: Record) -> str:
    """What `accuracy` holds. A regression's `r2` is null if a prediction was not finite."""
    return "R²" if "r2" in list(document) else "accuracy"


def read_train(document: Record, reading: Reading) -> None:
    epochs = document.records("epochs")
    if not epochs:
        reading.lower(Verdict.NONE, "no epoch was trained")
        return
    curve = Curve(
        f"{document.text('network')}, on {document.text('data')}",
        f"{document.text('backend')}, {document.text('dtype')}",
        [epoch.number("epoch") for epoch in epochs],
        [epoch.number("loss") for epoch in epochs],
        [epoch.number("accuracy") for epoch in epochs],
        _score(document),
    )
    reading.curves.append(curve)
    if reading.verdict is Verdict.FAIL:
        reading.headline = f"the loss or the model is not finite in epoch {curve.epochs[-1]:.0f}"
    else:
        trained = counted(curve.epochs[-1], "epoch")
        reading.headline = f"{curve.score} {curve.accuracy[-1]:.4f} after {trained}"
    seed = document.number("seed")
    reading.subject = f"{document.text('network')} on {curve.label}, seed {seed:.0f}"


def read_eval(document: Record, reading: Reading) -> None:
    if "first" in document:
        reading.lower(Verdict.FAIL, "")
        reading.headline = "first divergence"
        reading.subject = f"{document.text('first')} ({document.text('cause')})"
    else:
        document.require("accuracy")
        reading.headline = f"{_score(document)} {document.number('accuracy'):.4f}"
        reading.subject = f"{document.text('network')} on {document.text('backend')}"
    sides = {
        "when saved": ("saved_on", "saved_dtype", "saved_accuracy"),
        "now": ("backend", "dtype", "accuracy"),
    }
    rows = [
        [when, document.text(backend), document.text(dtype), f"{document.number(accuracy):.4f}"]
        for when, (backend, dtype, accuracy) in sides.items()
    ]
    table = Table([document.text("network"), "backend", "type", _score(document)], rows, 3)
    reading.panels.append(Panel("Checkpoint", table=table))
