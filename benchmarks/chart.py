"""The picture in docs/performance.md."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from benchmarks.measuring import Timing


def draw(results: Mapping[str, Mapping[str, Timing]], path: str) -> None:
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
