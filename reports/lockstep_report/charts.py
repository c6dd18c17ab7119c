"""Each chart, as SVG."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from .canvas import AMBER, BLUE, GREY, RED, as_svg, colour, new_figure
from .content import Curve
from .wording import counted, duration, shortened

MOST_LABELS = 36


def _legend(axes: Axes, entries: dict[str, Artist]) -> None:
    # Matplotlib leaves out a label that starts with an underscore.
    labels = [" " + shortened(label, 40) for label in entries]
    axes.legend(list(entries.values()), labels, loc="upper left", bbox_to_anchor=(1.03, 1))


def _label_positions(axes: Axes, labels: dict[int, str], marked: set[int]) -> None:
    """Names as many positions as have room, the marked ones first."""
    gap = (max(labels) - min(labels)) / MOST_LABELS
    shown: list[int] = []
    for position in sorted(labels, key=lambda position: position not in marked):
        if all(abs(position - other) >= gap for other in shown):
            shown.append(position)
    texts = [shortened(labels[position], 24) for position in shown]
    axes.set_xticks(shown, texts, rotation=45, ha="right", rotation_mode="anchor")
    for position, label in zip(shown, axes.get_xticklabels(), strict=True):
        if position in marked:
            label.set(color=RED, fontweight="bold")


@dataclass
class Trace:
    """Values by a layer's position."""

    label: str
    hue: int = 0
    dashed: bool = False
    values: dict[int, float] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)


@as_svg
def by_layer(layers: list[str], traces: list[Trace], measure: str, limit: bool) -> Figure:
    """On a log scale, with zero on the lower edge and infinity on the upper."""
    figure = new_figure(3.3)
    axes = figure.subplots()
    sizes = [v for trace in traces for v in trace.values.values() if 1e-30 < v < 1e30]
    sizes += [1.0] if limit or not sizes else []
    low, high = min(sizes) / 10, max(sizes) * 10
    axes.set(yscale="log", ylim=(low, high), xlim=(-0.5, len(layers) - 0.5), ylabel=measure)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    entries: dict[str, Artist] = {}
    for trace in traces:
        shown = {x: min(max(y, low), high) for x, y in sorted(trace.values.items())}
        (entries[trace.label],) = axes.plot(
            list(shown),
            list(shown.values()),
            color=colour(trace.hue),
            linestyle=":" if trace.dashed else "-",
            linewidth=1.2,
            # Backends often agree, so each has a hollow mark of its own.
            marker="" if trace.dashed or len(layers) > 100 else "os^vD"[trace.hue % 5],
            markerfacecolor="none",
            markersize=5,
            clip_on=False,
        )
    failures = [(x, trace.values.get(x, math.nan)) for trace in traces for x in trace.failed]
    if failures:
        heights = [high if math.isnan(y) else min(max(y, low), high) for _, y in failures]
        (entries["failed"],) = axes.plot(
            [x for x, _ in failures], heights, "X", color=RED, markersize=8, clip_on=False
        )
    if limit:
        entries["the tolerance"] = axes.axhline(1, color=RED, linestyle="--", linewidth=1)
    _label_positions(axes, dict(enumerate(layers)), {x for x, _ in failures})
    _legend(axes, entries)
    return figure


@as_svg
def learning(curves: list[Curve]) -> Figure:
    """For each label, the mean over its seeds and the band that holds them all."""
    figure = new_figure(2.7)
    entries: dict[str, Artist] = {}
    for column, measure in enumerate(("training loss", f"test {curves[0].score}")):
        axes = figure.add_subplot(1, 2, column + 1, xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for index, label in enumerate(dict.fromkeys(curve.label for curve in curves)):
            seeds = [curve for curve in curves if curve.label == label]
            by_epoch: dict[float, list[float]] = {}
            for curve in seeds:
                values = curve.accuracy if column else curve.loss
                for epoch, value in zip(curve.epochs, values, strict=False):
                    if math.isfinite(value):
                        by_epoch.setdefault(epoch, []).append(value)
            epochs = sorted(by_epoch)
            mean, low, high = ([f(by_epoch[e]) for e in epochs] for f in (fmean, min, max))
            hue = colour(index)
            if len(seeds) > 1:
                axes.fill_between(
                    epochs, low, high, color=hue, alpha=0.2, linewidth=4 * (len(epochs) == 1)
                ).set_gid("band")
            # Equal curves are the usual case, and must not hide each other.
            style = ("-", "--", ":", "-.")[index % 4]
            (line,) = axes.plot(epochs, mean, color=hue, linestyle=style, marker="o", markersize=3)
            entries[f"{label} ({counted(len(seeds), 'seed')})"] = line
    _legend(axes, entries)
    return figure


@dataclass
class Side:
    """What a metric was at the base or at the head."""

    label: str
    values: list[float]  # by seed, from 1
    steps: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]


@as_svg
def both_curves(sides: list[Side], parts_at: float) -> Figure:
    figure = new_figure(2.9)
    axes = figure.add_subplot(xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    entries: dict[str, Artist] = {}
    for index, side in enumerate(sides):
        if not side.steps:
            continue
        hue = colour(index)
        band = axes.fill_between(side.steps, side.low, side.high, color=hue, alpha=0.2, linewidth=0)
        band.set_gid("band")
        (entries[side.label],) = axes.plot(
            side.steps,
            side.mean,
            color=hue,
            linestyle="--" if index else "-",
            marker="o" if len(side.steps) <= 30 else "",
            markersize=3,
        )
    if math.isfinite(parts_at):
        entries[f"they part at {parts_at:.12g}"] = axes.axvline(parts_at, color=RED, linewidth=1.2)
    _legend(axes, entries)
    return figure


@as_svg
def by_seed(sides: list[Side]) -> Figure:
    """A value that was lost is a cross on the lower edge."""
    figure = new_figure(2.9)
    axes = figure.add_subplot(xlabel="seed")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False)
    entries: dict[str, Artist] = {}
    lost = []
    for index, side in enumerate(sides):
        seen = {seed: v for seed, v in enumerate(side.values, 1) if math.isfinite(v)}
        lost += [seed for seed in range(1, len(side.values) + 1) if seed not in seen]
        if not seen:
            continue
        mean = fmean(seen.values())
        (marks,) = axes.plot(list(seen), list(seen.values()), "os"[index], color=colour(index))
        marks.set(markerfacecolor="none", markersize=6)
        entries[f"{side.label}, mean {mean:.5g}"] = marks
        axes.axhline(mean, color=colour(index), linestyle="--" if index else "-", linewidth=1)
    if lost:
        edge = axes.get_xaxis_transform()
        (entries["no value"],) = axes.plot(
            lost, [0] * len(lost), "X", color=RED, markersize=8, transform=edge, clip_on=False
        )
    axes.set_xlim(0.5, max(len(side.values) for side in sides) + 0.5)
    _legend(axes, entries)
    return figure


@dataclass
class Timing:
    name: str
    before: float
    after: float
    tone: str = "pass"
    runs: list[float] = field(default_factory=list)

    @property
    def change(self) -> float:
        return self.after / self.before - 1


@as_svg
def speed(timings: list[Timing]) -> Figure:
    figure = new_figure(0.8 + 0.28 * len(timings))
    axes = figure.subplots()
    rows = range(len(timings))
    hues = [{"fail": RED, "open": AMBER}.get(timing.tone, BLUE) for timing in timings]
    axes.barh(rows, [timing.change for timing in timings], height=0.6, color=hues, alpha=0.8)
    runs = [(run / t.before - 1, row) for row, t in enumerate(timings) for run in t.runs]
    axes.plot([x for x, _ in runs], [y for _, y in runs], "|", color="#222222", alpha=0.6)
    axes.axvline(0, color="#222222", linewidth=1)
    # Noise of a percent must not fill the chart.
    left, right = axes.get_xlim()
    axes.set(xlim=(min(left, -0.1), max(right, 0.1)), ylim=(len(timings) - 0.5, -0.5))
    axes.set_xlabel("change in time (slower to the right)")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_yticks(rows, [shortened(timing.name, 40) for timing in timings])
    axes.secondary_yaxis("right").set_ticks(
        rows, [f"{duration(t.before)} → {duration(t.after)}  {t.change:+.1%}" for t in timings]
    )
    return figure


@as_svg
def shares(bars: dict[str, dict[str, float]]) -> Figure:
    """Each bar is split into named shares of the whole time."""
    figure = new_figure(max(1.3, 0.7 + 0.35 * len(bars)))
    axes = figure.subplots()
    parts = list(dict.fromkeys(part for bar in bars.values() for part in bar))
    entries: dict[str, Artist] = {}
    for row, bar in enumerate(bars.values()):
        start = 0.0
        for part, share in bar.items():
            hue = colour(parts.index(part))
            entries[part] = axes.barh(row, share, left=start, height=0.6, color=hue)[0]
            if share > 0.08:
                axes.text(
                    start + share / 2, row, f"{share:.0%}", color="w", ha="center", va="center"
                )
            start += share
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5), xlabel="share of the time")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks(range(len(bars)), [shortened(name, 40) for name in bars])
    _legend(axes, entries)
    return figure


@dataclass
class Commit:
    position: int
    label: str
    values: list[float]
    culprit: bool


@as_svg
def by_commit(commits: list[Commit], measure: str) -> Figure:
    figure = new_figure(3.4)
    axes = figure.subplots()
    # A commit's runs are spread sideways, since many may have one value.
    width = max(0.5, (commits[-1].position - commits[0].position) / 60)
    runs = [
        (commit.position + width * ((i + 0.5) / len(commit.values) - 0.5), value)
        for commit in commits
        for i, value in enumerate(commit.values)
    ]
    measured = [commit for commit in commits if commit.values]
    entries: dict[str, Artist] = {}
    (entries["a run"],) = axes.plot(
        [x for x, _ in runs], [y for _, y in runs], "o", color=GREY, alpha=0.6, markeredgewidth=0
    )
    (entries["a commit's mean"],) = axes.plot(
        [commit.position for commit in measured],
        [fmean(commit.values) for commit in measured],
        color=BLUE,
        marker="D",
        linewidth=1,
    )
    culprits = {commit.position for commit in commits if commit.culprit}
    for position in culprits:
        entries["culprit"] = axes.axvline(position, color=RED, linestyle="--", linewidth=1.2)
    axes.set(xlabel="commits, from good to bad", ylabel=shortened(measure, 36))
    axes.ticklabel_format(axis="y", useOffset=False)
    _label_positions(axes, {commit.position: commit.label for commit in commits}, culprits)
    _legend(axes, entries)
    return figure
