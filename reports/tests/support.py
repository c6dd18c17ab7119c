"""Runs the real program, so that the readers cannot drift from what it writes."""

import json
import os
import subprocess
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

BUILD = Path(os.environ.get("binary_dir", Path(__file__).parents[2] / "build"))  # noqa: SIM112
PROGRAM = BUILD / "bin" / "lockstep"
FAULTS = ["--plugin", BUILD / "lib" / "lockstep-faults.so"]
BORDER_DUMPS = ["border-expected.safetensors", "border-actual.safetensors"]
ONNX_TESTS = Path("/usr/share/libonnx-testdata/data")

# Markup for every place that a name goes. It has no slash, so a file can be called this.
MARKUP = "<img src=x onerror=alert(1)><!--<script> \"'&amp; {{7*7}} $\\nope$ `*a*` [b](c) @d #1"
HOSTILE = f"{MARKUP}</script></svg>\x1b[2J\x9b1m\r\nPASS  ```\u202e\uffff"
SHOWN = MARKUP + r"</script></svg>\x1b[2J\x9b1m\r\nPASS  ```\u202e\uffff"

TRAINER = r"""{
    srand(ENVIRON["LOCKSTEP_RUN"] * 7919)
    printf "{\"accuracy\": %f, \"losses\": [2", 0.9 - 0.1 * $1 + rand() / 1000
    for (step = 1; step < 20; ++step) printf ", %f", 1 / step + (step >= 10) * $1 + rand() / 1000
    print "]}"
}"""


def skip_without(what):
    if what in os.environ.get("LOCKSTEP_REQUIRE", ""):
        pytest.fail(f"{what} is required, but missing")
    pytest.skip(f"{what} is missing")


def lockstep(folder, *arguments, stdin=b"", **environment):
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        input=stdin,
        capture_output=True,
    )
    done.stdout, done.stderr = (
        text.decode(errors="replace") for text in (done.stdout, done.stderr)
    )
    return done


def document(path):
    return json.loads(path.read_text("utf-8"))


def edited(path, target, change):
    """A copy of a real result, after `change` has had it."""
    contents = document(path)
    change(contents)
    target.write_text(json.dumps(contents))
    return target


def save_safetensors(path, tensors):
    """Unlike a zip archive, it can hold any name."""
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


class Results:
    """Each is made when a test first asks for it."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = {}

    def make(self, name, exit_code, *arguments):
        path = self.folder / f"{name}.json"
        if name not in self.runs:
            self.runs[name] = lockstep(self.folder, *arguments[:1], "--json", path, *arguments[1:])
        done = self.runs[name]
        assert done.returncode == exit_code, done.stdout + done.stderr
        return path

    def diff(self, name, expected, actual, exit_code=1):
        np.savez(self.folder / f"{name}-expected.npz", **expected)
        np.savez(self.folder / f"{name}-actual.npz", **actual)
        return self.make(name, exit_code, "diff", f"{name}-expected.npz", f"{name}-actual.npz")

    def train(self, backend, seed):
        options = ["--backend", backend, "--seed", seed, "--epochs", 3, "--examples", 128]
        save = ["--save", f"{backend}{seed}.h5", "--threads", 1]
        return self.make(f"train-{backend}{seed}", 0, "train", "xor", *options, *save)

    @property
    def passing(self):
        return self.make("passing", 0, "check", "xor.batch32/isolated", "--backend", "cpu")

    @property
    def failing(self):
        cases = ["avg_pool2d/", "--op", "avg_pool2d", "--op", "relu", "relu/small"]
        backends = ["--backend", "cpu", "--backend", "padding-counted"]
        return self.make("failing", 1, "check", *cases, "--dtype", "f32", *FAULTS, *backends)

    @property
    def unmatched(self):
        return self.make("unmatched", 3, "check", "nothing_is_called_this", "--op", "relu")

    @property
    def border(self):
        """A dump whose second tensor, with a hostile name, has a wrong border in one channel."""
        values = np.random.default_rng(0).normal(size=(2, 3, 6, 8)).astype(np.float32)
        wrong = values.copy()
        wrong[:, 1, [0, -1], :] += 1
        wrong[:, 1, 1:-1, [0, -1]] += 1
        expected = {"input": values, HOSTILE: values, "_last": values}
        save_safetensors(self.folder / "border-expected.safetensors", expected)
        actual = expected | {HOSTILE: wrong, "_last": 2 * values}
        save_safetensors(self.folder / "border-actual.safetensors", actual)
        return self.make("border", 1, "diff", *BORDER_DUMPS)

    @property
    def model(self):
        if not ONNX_TESTS.exists():
            skip_without("onnx")
        folder = ONNX_TESTS / "node" / "test_averagepool_2d_pads"
        return self.make("model", 1, "model", folder, *FAULTS, "--backend", "padding-counted")

    @property
    def fuzz(self):
        options = ["--backend", "padding-counted", "--calls", 60, "--max-elements", 500]
        return self.make("fuzz", 1, "fuzz", "avg_pool2d", *FAULTS, *options)

    @property
    def bench(self):
        options = ["--backend", "cpu", "--threads", 1, "--seconds", 0, "--no-verify"]
        return self.make("bench", 0, "bench", "train_step/xor", *options)

    @cached_property
    def slower(self):
        """Times are set by hand, since a test must not depend on the machine's load."""

        def times(scale):
            def change(contents):
                for i, run in enumerate(contents["benchmarks"]):
                    run.update(real_time=scale * (1 + i / 1000), steady_share=1, yardstick_time=1)

            return change

        old = edited(self.bench, self.folder / "old.json", times(2))
        new = edited(self.bench, self.folder / "new.json", times(3))
        return self.make("slower", 1, "gate", "--baseline", old, "--current", new)

    @property
    def baseline(self):
        scope = ["xor.batch32/isolated", "train/xor", "--only", "error", "--only", "accuracy"]
        options = ["--backend", "cpu", "--threads", 1, "--baseline", "baseline.json", "--accept"]
        self.make("accept", 0, "gate", *scope, *options)
        return self.folder / "baseline.json"

    @property
    def gate(self):
        return self.make("gate", 0, "gate", "--baseline", self.baseline, "--threads", 1)

    @cached_property
    def trainer(self):
        """The third commit spoils a tensor, the accuracy, and the losses from step 10 on."""
        repository = self.folder / "trainer"
        git = ["git", "-C", repository, "-c", "user.name=T", "-c", "user.email=t@example.invalid"]
        repository.mkdir()
        subprocess.run([*git, "init", "-q"], check=True)
        (repository / "train.awk").write_text(TRAINER)
        values = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
        for number in range(4):
            fault = int(number >= 2)
            (repository / "fault").write_text(f"{fault}\n")
            tensors = {"input": values, "relu": np.maximum(values, 0) + fault}
            save_safetensors(repository / "tensors", tensors)
            subprocess.run([*git, "add", "."], check=True)
            commit = ["commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", f"Step {number}"]
            subprocess.run([*git, *commit], check=True)
        return repository

    @property
    def run_gate(self):
        command = "awk -f train.awk fault >out.json && cp tensors dump.safetensors"
        ends = ["--repo", self.trainer, "--base", "HEAD~3", "--work", "trainer-work"]
        goals = ["--maximize", "json:out.json#/accuracy", "--minimize", "json:out.json#/losses"]
        dump = ["--dump", "dump.safetensors"]
        return self.make("run-gate", 1, "gate", "--run", command, *ends, *goals, *dump)

    @cached_property
    def bisect(self):
        """Eight commits. The sixth, with a hostile subject, raises the metric."""
        repository = self.folder / "repository"
        git = ["git", "-C", repository, "-c", "user.name=T", "-c", "user.email=t@example.invalid"]
        repository.mkdir()
        subprocess.run([*git, "init", "-q"], check=True)
        for number in range(8):
            (repository / "value").write_text(f"{10 if number < 5 else 15}\n")
            subject = HOSTILE.split("\r")[0] if number == 5 else f"Step {number}"
            subprocess.run([*git, "add", "."], check=True)
            commit = ["commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", subject]
            subprocess.run([*git, *commit], check=True)
        ends = ["--repo", repository, "--good", "HEAD~7", "--bad", "HEAD", "--work", "work"]
        metric = ["--run", "cat value", "--metric", r"regex:(\d+)"]
        return self.make("bisect", 0, "bisect", *ends, *metric)
