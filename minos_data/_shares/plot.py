"""Shares as a picture."""

from collections.abc import Mapping
from typing import Any

from minos_core.internal import needs_extra

with needs_extra("plot"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

_MOST_LINES, _MOST_BARS = 10, 40


def draw(questions: Mapping[str, Mapping[str, Any]], file: Any, kind: str) -> None:
    """`questions` has each question's `GroupShares`, by group."""
    with rc_context({"text.parse_math": False}):  # names are the user's own text
        figure = Figure(figsize=(9, 4.5 * len(questions)), dpi=110, layout="constrained")
        column = figure.subplots(len(questions), squeeze=False)[:, 0]
        for (name, groups), axes in zip(questions.items(), column, strict=True):
            first = next(iter(groups.values())).shares
            options = sorted(
                first, key=lambda o: -sum(g.shares[o].answered for g in groups.values())
            )
            most = _MOST_LINES if len(groups) > 1 else _MOST_BARS
            which = f", the commonest {most} of {len(options)}" if len(options) > most else ""
            axes.set_title(f"{name}{which}", loc="left")
            axes.set_xlabel("● estimate, with its 95% interval     ○ as the model answered")
            if len(groups) > 1:
                lines = [
                    _series(axes, [g.shares[option] for g in groups.values()], f"C{n}", "-", n)
                    for n, option in enumerate(options[:most])
                ]
                axes.legend(
                    lines, options[:most], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
                )
            else:
                _series(axes, [first[option] for option in options[:most]], "C0", "", 0)
            ticks = list(groups) if len(groups) > 1 else options[:most]
            axes.set_xticks(range(len(ticks)), ticks, rotation=30, ha="right")
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.2)
        figure.savefig(file, format=kind)


def _series(axes: Any, shares: list[Any], colour: str, line: str, number: int) -> Any:
    places = [
        place + 0.03 * number for place in range(len(shares))
    ]  # so that intervals stand apart
    answered = [each.answered for each in shares]
    axes.plot(places, answered, "o" + (line and ":"), color=colour, mfc="white", alpha=0.6, ms=4)
    known = [(place, each) for place, each in zip(places, shares, strict=True) if each.interval]
    for place, each in known:
        axes.plot([place, place], each.interval, color=colour, alpha=0.6)
    points = [place for place, _ in known], [each.estimate for _, each in known]
    return axes.plot(*points, "o" + line, color=colour)[0]
