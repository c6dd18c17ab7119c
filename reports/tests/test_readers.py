"""What each command's real JSON turns into."""

import sys

import numpy as np
import pytest
from support import FAULTS, ONNX_TESTS, SHOWN, document, edited, lockstep, skip_without

from lockstep_report import render
from lockstep_report.content import Verdict
from lockstep_report.report import read_report


def report_of(*paths):
    report = read_report([str(path) for path in paths])
    assert not any(reading.unreadable for reading in report.readings), report.readings[0].subject
    return report


def panel(report, title):
    (found,) = (panel for panel in report.panels if panel.title == title)
    return found


def test_check_gives_every_result_a_command_that_reruns_it(results):
    report = report_of(results.failing)
    items = panel(report, "Ops against backends").items
    failed = [item for item in items if item.tone == "fail"]
    assert {(item.op, item.backend) for item in failed} == {("avg_pool2d", "padding-counted")}
    assert report.headline.startswith(f"{len(failed)} of ")
    passed = next(item for item in items if item.tone == "pass")
    for item, exit_code in ((failed[0], 1), (passed, 0)):
        done = lockstep(results.folder, "watch", "--", "sh", "-c", item.rerun)
        assert done.returncode == exit_code


def test_a_failed_check_has_its_map_from_the_worker(results):
    for result in document(results.failing)["results"]:
        assert ("map" in result) == (result["status"] == "fail")
        if "map" in result:
            view = result["map"]["views"][-1]
            at = [result["worst"]["index"][axis] for axis in view["axes"]]
            row, column = [0, *(i // size for i, size in zip(at, view["cell"], strict=True))][-2:]
            assert view["rows"][row][column] != "0"


def test_a_network_is_drawn_by_layer(results):
    report = report_of(results.passing)
    assert report.verdict is Verdict.PASS
    (figure,) = panel(report, "Error by layer").figures
    assert ">hidden<" in figure.svg
    assert ">logits<" in figure.svg


def test_diff_maps_the_first_divergence(results):
    report = report_of(results.border)
    assert report.subject.startswith(SHOWN)
    first, broken, last = panel(report, "Tensors").items
    assert (first.tone, broken.tone, last.tone) == ("pass", "fail", "fail")
    assert report.findings(5) == ([broken], 0)
    channels, plane = broken.error_map.views
    assert (channels.axes, channels.rows) == ([0, 1], ["050", "050"])
    assert (plane.axes, plane.rows) == ([2, 3], ["33333333", *["30000003"] * 4, "33333333"])
    assert ">_last<" in panel(report, "Error by layer").figures[0].svg


@pytest.mark.parametrize(
    ("shape", "order", "wrong", "views"),
    [
        ((5,), "C", np.s_[3:], [([0], [1], ["00099"])]),
        ((1, 2, 1, 3), "C", np.s_[0, 1, 0, 2], [([1, 3], [1, 1], ["000", "009"])]),
        ((2, 3), "F", np.s_[0, 2], [([0, 1], [1, 1], ["009", "000"])]),
        ((65,), "C", np.s_[63:], [([0], [3], ["0" * 21 + "9"])]),
        ((2, 64000), "C", np.s_[1, 2000], [([0, 1], [1, 2000], ["0" * 32, "01" + "0" * 30])]),
        # A regular sample of so many wrong elements would see only one of the two columns.
        ((32000, 4), "C", np.s_[:, ::3], [([0, 1], [1000, 1], ["9009"] * 32)]),
    ],
)
def test_a_map_is_bounded_and_misses_nothing(results, shape, order, wrong, views):
    expected = np.random.default_rng(0).normal(size=shape).astype(np.float32, order=order)
    actual = expected.copy(order=order)
    actual[wrong] += 1
    path = results.diff("x".join(map(str, shape)), {"y": expected}, {"y": actual})
    (item,) = panel(report_of(path), "Tensors").items
    assert [(view.axes, view.cell, view.rows) for view in item.error_map.views] == views


def test_diff_of_other_shapes_and_missing_tensors(results):
    values = np.linspace(0.1, 0.9, 6).reshape(2, 3)
    path = results.diff("shapes", {"a": values, "b": values}, {"a": values.T.copy(), "c": values})
    items = panel(report_of(path), "Tensors").items
    assert [(item.status, item.error_map) for item in items[:1]] == [("fail", None)]
    assert "against" in items[0].where


def test_diff_passes_on_the_warning_of_a_faint_slice(results):
    expected = np.random.default_rng(0).normal(size=(64, 128)).astype(np.float16)
    expected[:, 3] /= 1000
    actual = expected.copy()
    actual[:, 3] = 0
    report = report_of(results.diff("faint", {"y": expected}, {"y": actual}, 0))
    assert report.readings[0].notes[0].startswith("warning: in y, slice 3 along axis 1 is off")


def test_model_maps_the_guilty_node(results):
    report = report_of(results.model)
    assert report.sentence.startswith("first divergence: y")
    items = panel(report, "The model's ops against backends").items
    (node,) = (item for item in items if item.op == "AveragePool")
    rows = node.error_map.views[-1].rows
    assert (rows[0], rows[15]) == ("9" * 30, "99" + "0" * 26 + "99")


def test_model_draws_own_and_inherited_error(results):
    assert results.model
    folder = ONNX_TESTS / "pytorch-converted" / "test_GLU"
    report = report_of(results.make("glu", 0, "model", folder, "--backend", "cpu"))
    assert report.verdict is Verdict.PASS
    assert "cpu, inherited" in panel(report, "Error by layer").figures[0].svg


def test_trainings_are_grouped_by_backend_with_a_band_over_seeds(results):
    files = [results.train("cpu", 1), results.train("cpu", 2), results.train("ref", 1)]
    (figure,) = panel(report_of(*files), "Learning curves").figures
    assert "cpu, f32 (2 seeds)" in figure.svg
    assert "ref, f64 (1 seed)" in figure.svg
    assert figure.svg.count('id="band"') == 2  # cpu's loss and accuracy


def test_eval(results):
    runs = results.train("cpu", 1), results.make("eval", 0, "eval", "cpu1.h5")
    report = report_of(runs[1])
    assert report.verdict is Verdict.PASS
    rows = [["f32", f"{document(run)['accuracy']:.4f}"] for run in runs]
    assert [row[2:] for row in panel(report, "Checkpoint").table.rows] == rows


def test_a_regression_is_not_said_to_have_an_accuracy(results, tmp_path):
    network, table, model = (tmp_path / name for name in ("line.toml", "line.csv", "line.h5"))
    network.write_text(
        'input = [1]\nbatch = 4\nepochs = 2\noptimizer = { type = "adam", learning_rate = 0.1 }\n'
        'layer = [{ type = "linear", features = 1 }, { type = "mean_squared_error" }]\n'
    )
    table.write_text("x,target\n" + "".join(f"{i},{2 * i}\n" for i in range(40)))
    trained = report_of(results.make("line", 0, "train", network, "--data", table, "--save", model))
    assert trained.headline.startswith("R² ")
    assert "test R²" in panel(trained, "Learning curves").figures[0].svg
    tested = report_of(results.make("line-eval", 0, "eval", model))
    assert tested.headline.startswith("R² ")
    assert "R²" in str(panel(tested, "Checkpoint").table)


def test_fuzz_and_replay(results):
    (item,) = panel(report_of(results.fuzz), "Ops against backends").items
    assert item.name.startswith("avg_pool2d(f32[")
    assert " replay " in item.rerun
    saved = document(results.fuzz)["results"][0]["file"]
    replay = results.make("replay", 1, "replay", saved, *FAULTS, "--backend", "padding-counted")
    assert report_of(replay).headline == "1 of 1 check failed"


def test_golden(results):
    cases = results.folder / "cases"
    cases.mkdir()
    (cases / "a.toml").write_text('op = "relu"\n[[case]]\nname = "a"\ninputs = { x = [3] }\n')
    update = report_of(results.make("update", 0, "golden", "update", "--cases", cases))
    assert update.verdict is Verdict.PASS
    assert panel(update, "Goldens").items[0].where.startswith("added")
    verify = report_of(results.make("verify", 0, "golden", "verify", "--cases", cases))
    assert verify.headline == "the reference agrees with its goldens"


def test_selftest(results):
    report = report_of(results.make("selftest", 0, "selftest", "padding-counted", "--networks", 0))
    assert report.verdict is Verdict.PASS
    assert report.headline == "1 of 1 planted fault caught and 1 located; 0 false alarms"


def test_speed_is_drawn_against_the_baseline(results):
    gate = report_of(results.slower)
    assert gate.verdict is Verdict.FAIL
    benches = report_of(results.folder / "old.json", results.folder / "new.json")
    for report in (gate, benches):
        assert "+50.0%" in panel(report, "Speed against the baseline").figures[0].svg


def test_gate_draws_both_sides_curves(results):
    report = report_of(results.gate)
    assert report.headline.startswith("no drift in ")
    (figure,) = panel(report, "Learning curves").figures
    assert "cpu, base (20 seeds)" in figure.svg
    assert "cpu, head (" in figure.svg


def test_gate_draws_busy_time(results, tmp_path):
    def change(contents):
        contents["comparisons"][0].update(kind="busy", before=0.9, after=0.4)

    report = report_of(edited(results.slower, tmp_path / "busy.json", change))
    svg = panel(report, "Device busy time").figures[0].svg
    assert ">90%<" in svg


def test_a_baseline_judges_nothing(results):
    alone = report_of(results.baseline)
    assert alone.verdict is Verdict.NONE
    items = panel(alone, "The baseline's ops against backends").items
    assert {(item.backend, item.status) for item in items} == {("cpu", "pass")}
    assert report_of(results.baseline, results.passing).verdict is Verdict.PASS


def test_bisect_marks_the_culprit(results):
    report = report_of(results.bisect)
    assert report.verdict is Verdict.FOUND
    culprit = document(results.bisect)["commit"]
    shown = panel(report, "Measurements by commit")
    (marked,) = (shown.table.rows[row] for row in shown.table.marked)
    assert (marked[0], marked[2], marked[3], marked[5]) == (culprit[:10], "culprit", "5", "15")
    label = next(line for line in shown.figures[0].svg.splitlines() if culprit[:7] in line)
    assert "#c62828" in label


def test_a_gate_of_a_command_shows_its_metrics_and_the_way_on(results):
    report = report_of(results.run_gate)
    assert report.verdict is Verdict.FAIL
    stored = document(results.run_gate)
    accuracy, losses = panel(report, "Metrics").figures
    assert "/accuracy (higher is better): fail" in accuracy.title
    assert "base, mean 0.90" in accuracy.svg
    assert "head, mean 0.80" in accuracy.svg
    assert losses.svg.count('id="band"') == 2
    assert f"they part at {stored['metrics'][1]['parts_at']:g}<" in losses.svg
    for text in (render.html(report), render.markdown(report)):
        assert "the first tensor that differs: relu" in text
        assert stored["bisect"]["command"] in text


def test_a_lost_seed_is_marked(results, tmp_path):
    def lose(contents):
        contents["metrics"][0]["head"]["values"][0] = None

    report = report_of(edited(results.run_gate, tmp_path / "lost.json", lose))
    assert "no value" in panel(report, "Metrics").figures[0].svg


def test_the_bisect_after_a_gate_names_the_layer(results):
    path = results.make("after-gate", 0, "bisect", "--from", results.run_gate)
    report = report_of(path)
    assert report.subject.endswith("Step 2, first in relu")
    (culprit,) = panel(report, "Measurements by commit").items
    assert document(path)["culprits"][0]["details"][0] in culprit.details


def test_a_baseline_of_a_command_and_written_deviations_judge_nothing(results):
    goal = ["--run", "echo 1.00$LOCKSTEP_RUN", "--minimize", "regex:(.+)"]
    results.make("runs-accepted", 0, "gate", *goal, "--baseline", "runs.json", "--accept")
    known = results.make("known", 0, "known", results.failing)
    for path in (results.folder / "runs.json", known):
        assert report_of(path).readings[0].verdict is Verdict.DATA


def test_doctor_and_util(results):
    lockstep(results.folder, "doctor", "--json", "doctor.json")
    report = report_of(results.folder / "doctor.json")
    rows = {row[0]: row for row in panel(report, "Backends and problems").table.rows}
    assert int(rows["cpu"][2]) > 0
    if rows["opencl"][1].startswith("unavailable"):
        skip_without("opencl")
    util = results.make("util", 1, "util", "xor", "--backend", "opencl", "--min-busy", 1)
    shown = panel(report_of(util), "Device busy time")
    assert "hidden" in [row[0] for row in shown.table.rows]
    assert "idle: " in shown.figures[0].svg
    assert shown.items[0].tone == "fail"


def test_watch(results):
    assert report_of(results.make("true", 0, "watch", "--", "true")).verdict is Verdict.PASS
    report = report_of(results.make("hang", 1, "watch", "--stall", 0.2, "--", "sleep", 100))
    command, *others = panel(report, "Watched").items
    assert (command.name, command.status) == ("sleep 100", "hung")
    assert any(item.name.startswith("thread ") for item in others)


def test_watch_shows_python_stacks_or_why_not(results):
    code = "import time; time.sleep(100)"
    path = results.make("python", 1, "watch", "--stall", 1, "--", sys.executable, "-c", code)
    item = panel(report_of(path), "Watched").items[1]
    assert item.details[0] == "<module> at <string>:1" or "py-spy" in item.details[0]


def test_files_from_several_devices_get_a_column_each(results, tmp_path):
    def change(contents):
        contents["environment"]["backends"]["cpu"]["device"] = "Another processor"

    other = edited(results.passing, tmp_path / "other.json", change)
    items = panel(report_of(results.passing, other), "Ops against backends").items
    columns = {item.backend for item in items}
    assert len(columns) == 2
    assert "cpu · Another processor" in columns


def test_shards_pass_only_once_they_are_merged(results):
    check = ["check", "relu/small", "--op", "relu", "--backend", "cpu"]
    shards = [results.make(f"shard{i}", 0, *check, "--shard", f"{i}/2") for i in (1, 2)]
    assert report_of(shards[0]).verdict is Verdict.NONE
    merged = report_of(results.make("merged", 0, "merge", *shards))
    assert merged.verdict is Verdict.PASS
    assert len(merged.panels[0].items) == sum(len(document(s)["results"]) for s in shards)


def test_merged_devices_stand_side_by_side(results):
    check = ["check", "relu/small", "--op", "relu", "--backend", "cpu"]
    here = results.make("here", 0, *check)

    def change(contents):
        contents["environment"]["processor"] = "Another"
        contents["environment"]["backends"]["cpu"]["device"] = "Another"

    there = edited(here, results.folder / "there.json", change)
    merged = results.make("devices", 0, "merge", here, there)
    columns = {item.backend for item in report_of(merged).panels[0].items}
    assert len(columns) == 2
    assert columns == {"cpu · " + device["label"] for device in document(merged)["devices"]}
