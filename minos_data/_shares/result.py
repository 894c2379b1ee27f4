"""What `shares` found."""

import io
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from minos_data._evaluation import markup
from minos_data._tables.writing import opened_to_write


class OptionShare(Struct, frozen=True):
    """`answered` is the model's share. `estimate` is the true one, with its 95% `interval`."""

    answered: float
    estimate: float | None = None
    interval: tuple[float, float] | None = None


class GroupShares(Struct, frozen=True):
    """There are no estimates without labels, or if they are plainly no random sample."""

    rows: int
    labelled: int
    failed: int
    is_random: bool
    shares: dict[str, OptionShare]


class Change(Struct, frozen=True):
    """An answered share that differs between neighbouring groups by more than chance."""

    option: str
    groups: tuple[str, str]
    difference: float


class QuestionShares(Struct, frozen=True):
    groups: dict[str, GroupShares]
    changes: list[Change]
    advice: list[str]


class Shares(Struct, frozen=True):
    """The result of `shares`. A notebook shows it as a page.

    Attributes:
        questions: By name. Each has its `groups`, with the `shares` of each option, and its
            `changes` and `advice`.
        notes: Messages about how the tables were read.
    """

    questions: dict[str, QuestionShares]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the same as plain JSON data."""
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a chart of the shares over the groups. This needs the `plot` extra."""
        with opened_to_write(Path(path)) as file:
            self._draw(file, Path(path).suffix[1:].lower() or "png")

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Save a self-contained page. It has the chart if the `plot` extra is installed."""
        with opened_to_write(Path(path)) as file:
            file.write(markup.page(self._repr_html_()).encode())

    def _draw(self, file: Any, kind: str) -> None:
        from minos_data._shares.plot import draw

        draw({name: each.groups for name, each in self.questions.items()}, file, kind)

    def _repr_html_(self) -> str:
        parts = [markup.tag("h1", "Shares")]
        if find_spec("matplotlib"):
            self._draw(picture := io.BytesIO(), "png")
            parts.append(markup.image(picture.getvalue(), "Each option's share, with its interval"))
        for name, question in self.questions.items():
            rows = [
                [
                    group,
                    option,
                    f"{each.answered:.1%}",
                    "" if each.estimate is None else f"{each.estimate:.1%}",
                    markup.as_range(each.interval),
                ]
                for group, found in question.groups.items()
                for option, each in found.shares.items()
            ]
            header = ["Group", "Option", "Answered", "Estimate", "95% interval"]
            parts.append(markup.table(name, header, rows))
            parts += [markup.tag("p", text, "advice") for text in question.advice]
        return markup.wrapped(parts)
