"""The pictures in docs/performance.md."""

from collections import Counter
from collections.abc import Mapping

from matplotlib.figure import Figure

from benchmarks.jobs import Result
from benchmarks.measuring import Timing


def draw_calls(results: Mapping[str, Mapping[str, Timing]], path: str) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (title, timings) in zip(figure.subplots(1, 2), results.items(), strict=True):
        names = sorted(timings, key=lambda name: -timings[name].cpu)
        colours = ["#1f6fb2" if name.lower().startswith("minos") else "#b0b0b0" for name in names]
        bars = axes.barh(names, [timings[name].cpu for name in names], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=title, xlabel="CPU µs per call (less is better)")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def draw_jobs(results: Mapping[str, Mapping[str, Result]], path: str) -> None:
    colours = ["#1f6fb2", "#6db3e8", "#9a9a9a", "#d98a2b"]
    figure = Figure(figsize=(13, 5), layout="constrained")
    for axes, (job, each) in zip(figure.subplots(2, 5).flat, results.items(), strict=False):
        for colour, (name, result) in zip(colours, each.items(), strict=True):
            by_second = Counter(int(at) for at, _ in result.log.answered)
            seconds = range(min(max(by_second) + 2, 45))
            label = name if job == next(iter(results)) else None
            axes.plot(seconds, [by_second[s] for s in seconds], color=colour, label=label, lw=1.2)
        axes.set_title(job, fontsize=10)
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Seconds (the first 45)", fontsize=10)
    figure.supylabel("Requests accepted in each second", fontsize=10)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)
