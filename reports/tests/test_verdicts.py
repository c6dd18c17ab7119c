"""Only what was checked and found good may read as a pass."""

import copy
import json

import pytest
from support import document, edited

from lockstep_report import charts, render
from lockstep_report.content import Verdict
from lockstep_report.readers import READERS
from lockstep_report.report import read_report


def verdict_of(*paths):
    return read_report([str(path) for path in paths]).verdict


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, Verdict.PASS),
        ({"verdict": "incomplete"}, Verdict.NONE),
        ({"verdict": "inconclusive"}, Verdict.NONE),
        ({"verdict": "fail"}, Verdict.FAIL),
        ({"verdict": "fine"}, Verdict.ERROR),
        ({"verdict": None}, Verdict.ERROR),
        ({"error": "out of memory"}, Verdict.ERROR),
        ({"errors": ["a golden is damaged"]}, Verdict.ERROR),
        ({"schema": 2}, Verdict.ERROR),
        ({"command": "later"}, Verdict.NONE),
        ({"shard": {"index": 1, "count": 4}}, Verdict.NONE),
        ({"results": []}, Verdict.NONE),
        ({"results": [{"case": "a", "status": "declined"}]}, Verdict.NONE),
        ({"results": [{"case": "a", "status": "crashed"}]}, Verdict.FAIL),
        ({"results": [{"case": "a", "status": s} for s in ("pass", "new")]}, Verdict.NONE),
    ],
)
def test_a_pass_must_be_borne_out(results, tmp_path, change, verdict):
    path = edited(results.passing, tmp_path / "a.json", lambda contents: contents.update(change))
    assert verdict_of(path) is verdict


@pytest.mark.parametrize("command", READERS)
def test_a_bare_pass_is_none(tmp_path, command):
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"schema": 1, "command": command, "verdict": "pass"}))
    assert verdict_of(path) in (Verdict.ERROR, Verdict.NONE, Verdict.DATA)


def test_a_run_that_could_not_start_keeps_its_verdict_and_message(results):
    report = read_report([str(results.unmatched)])
    assert report.verdict is Verdict.NONE
    assert "nothing_is_called_this" in report.subject


def test_the_worst_file_decides(results):
    assert verdict_of(results.passing, results.unmatched) is Verdict.NONE
    assert verdict_of(results.passing, results.unmatched, "absent.json") is Verdict.ERROR
    assert verdict_of("absent.json", results.passing, results.failing) is Verdict.FAIL
    assert verdict_of(results.passing, results.bisect) is Verdict.FOUND


def test_another_program_s_benchmarks_are_no_pass(tmp_path):
    path = tmp_path / "a.json"
    run = {"name": "BM_sort/8", "real_time": 1500.0, "time_unit": "ns"}
    path.write_text(json.dumps({"context": {}, "benchmarks": [run]}))
    report = read_report([str(path)])
    assert report.verdict is Verdict.NONE
    assert report.panels[0].table.rows[0][:3] == ["BM_sort/8", "", "1.5 µs"]
    path.write_text(json.dumps({"benchmarks": [run | {"error_occurred": True}]}))
    assert verdict_of(path) is Verdict.FAIL


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(results, tmp_path, encoding):
    path = tmp_path / "a.json"
    path.write_bytes(results.failing.read_text().replace("\n", "\r\n").encode(encoding))
    saved, clean = (read_report([str(each)]).readings[0] for each in (path, results.failing))
    assert saved.checks == clean.checks


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b'{\n "schema": 1,', "line 2, column 14: it is not JSON"),
        (b"\x89HDF\r\n", "it is not JSON"),
        pytest.param(b"[" * 100000, "it is not JSON", id="deep"),
        (b"[]", "it is [], but must be an object"),
        (b"{}", "it is neither a result of Lockstep"),
        (
            b'{"schema": 1, "command": "check", "verdict": "pass",'
            b' "results": [{"case": "a", "status": "pass", "used": "lots"}]}',
            'results[0].used is "lots", but must be a number',
        ),
    ],
)
def test_an_unreadable_file_is_an_error_that_names_the_place(tmp_path, contents, message):
    (tmp_path / "a.json").write_bytes(contents)
    report = read_report([str(tmp_path / "a.json")])
    assert report.verdict is Verdict.ERROR
    assert report.subject.startswith(message)


def places(value, path=()):
    """Each key of each object, in only the first and last elements of a list."""
    if isinstance(value, dict):
        keys = list(value)
    else:
        keys = sorted({0, len(value) - 1}) if isinstance(value, list) and value else []
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


@pytest.mark.parametrize("name", ["border", "fuzz", "model", "slower", "bisect"])
def test_no_damaged_value_makes_a_failure_pass_or_raises(results, tmp_path, monkeypatch, name):
    for chart in ("by_layer", "learning", "speed", "shares", "by_commit"):
        monkeypatch.setattr(charts, chart, lambda *_, **__: "<svg></svg>")
    whole = document(getattr(results, name))
    path = tmp_path / "a.json"
    for *parents, key in places(whole):
        for value in (None, "pass", "inf", -1, [], {}):
            target = damaged = copy.deepcopy(whole)
            for parent in parents:
                target = target[parent]
            target[key] = value
            path.write_text(json.dumps(damaged))
            report = read_report([str(path)])
            assert report.verdict is not Verdict.PASS, (parents, key, value)
            assert report.verdict.label in render.markdown(report)


def test_numbers_that_are_not_finite_are_drawn(results, tmp_path):
    def diverge(contents):
        contents["verdict"] = "fail"
        contents["epochs"][-1]["loss"] = None

    def overflow(contents):
        for tensor, used in zip(contents["tensors"], (0, "inf", "nan"), strict=True):
            tensor["used"] = used

    train = edited(results.train("cpu", 1), tmp_path / "train.json", diverge)
    diff = edited(results.border, tmp_path / "diff.json", overflow)
    report = read_report([str(train), str(diff)])
    assert [reading.verdict for reading in report.readings] == [Verdict.FAIL] * 2
    assert render.html(report).count("<svg") == 2
