"""watch and doctor."""

import shlex

from .. import charts
from ..content import Figure, Item, Panel, Reading, Table, Verdict
from ..source import Record
from ..wording import counted, duration


def _problems_and_threads(document: Record, status: str) -> list[Item]:
    problems = [
        Item(problem.text("problem"), status, details=["try: " + problem.text("advice")])
        for problem in document.records("problems")
    ]
    return problems + [
        Item(
            f"thread {thread.number('thread'):.0f} ({thread.text('name')})",
            "note",
            thread.text("activity"),
            details=thread.texts("stack") or [thread.text("no_stack")],
        )
        for thread in document.records("threads")
    ]


def _python_threads(document: Record) -> list[Item]:
    items = []
    for process in document.records("python"):
        where = f"process {process.number('pid'):.0f}"
        if "no_stack" in process:
            items.append(
                Item("no Python stacks", "note", where, details=[process.text("no_stack")])
            )
        for thread in process.records("threads"):
            name = f"Python thread {thread.number('thread'):.0f} ({thread.text('name')})"
            items.append(Item(name, "note", where, details=thread.texts("stack")))
    return items


def read_watch(document: Record, reading: Reading) -> None:
    document.require("status")
    command = shlex.join(document.texts("arguments"))
    status = document.text("status")
    seconds = duration(document.number("seconds"))
    if status == "pass":
        reading.headline, reading.subject = f"it finished in {seconds}", command
    else:
        ending = "it had no verdict" if status == "inconclusive" else "it failed"
        reading.headline, reading.subject = f"{ending} after {seconds}", document.text("reason")
    item = Item(command, "fail" if status == "idle" else status, document.text("reason"))
    item.rerun = command
    items = [item, *_python_threads(document), *_problems_and_threads(document, "note")]
    reading.panels.append(Panel("Watched", items=items))
    if "gpu_util" in document:
        svg = charts.shares({"GPU": {"busy": document.number("gpu_util")}})
        reading.panels.append(Panel("Device busy time", figures=[Figure("", svg)]))


def read_doctor(document: Record, reading: Reading) -> None:
    document.require("problems")
    found = counted(len(document.records("problems")), "problem")
    reading.headline = f"{found} with libraries, threads or settings"
    if unchecked := document.texts("unchecked"):
        reading.lower(Verdict.NONE, "not everything was examined")
        reading.notes += ["not checked: " + part for part in unchecked]
    rows = [
        [
            backend.text("name"),
            backend.text("device") or "unavailable: " + backend.text("reason"),
            f"{backend.number('kernels'):.0f}" if "kernels" in backend else "",
        ]
        for backend in document.records("backends")
    ]
    table = Table(["backend", "device", "kernels"], rows, 2)
    items = _problems_and_threads(document, "fail")
    reading.panels.append(Panel("Backends and problems", items=items, table=table))
