"""A report as HTML."""

import io
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from minos_data._evaluation import markup
from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.markup import as_range, tag
from minos_data._evaluation.question_report import Example, QuestionReport, class_name
from minos_data._tables.cells import as_text

_MISTAKES_SHOWN, _MAX_TEXT_SHOWN = 200, 600


def sections(
    questions: Mapping[str, QuestionReport],
    mistakes: Sequence[Example],
    models: Sequence[str],
    targets: Targets,
) -> str:
    parts = [tag("h1", "Evaluation")]
    if models:
        parts.append(tag("p", f"Model: {', '.join(models)}"))
    for name, question in questions.items():
        parts += [tag("h2", name), *(tag("p", text, "warning") for text in question.warnings)]
        parts.append(tag("p", _headline(question)))
        parts += [tag("p", text, "advice") for text in question.advice(*targets)]
        if question.answered:
            parts += [_picture(name, question, targets.accuracy), _classes(question)]
            parts += [_groups(question)] if question.groups else []
            parts.append(_mistakes([each for each in mistakes if each.question == name]))
    return markup.wrapped(parts)


def _headline(question: QuestionReport) -> str:
    counts = f"{question.answered:,} answered, {question.failed:,} failed."
    if question.interval is None:
        return counts
    low, high = question.interval
    return (
        f"Accuracy {question.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}), against a "
        f"majority baseline of {question.majority_baseline:.1%}. "
        f"Macro F1 {question.macro_f1:.3f}. {counts}"
    )


def _picture(name: str, question: QuestionReport, target: float | None) -> str:
    if not find_spec("matplotlib"):
        return ""
    from minos_data._evaluation.plot import save_plot

    save_plot({name: question}, picture := io.BytesIO(), target)
    return markup.image(picture.getvalue(), "Reliability, and accuracy against coverage")


def _classes(question: QuestionReport) -> str:
    """The table of classes. Confusions are listed, since a matrix is unreadable when large."""
    rows = []
    for name, each in sorted(question.classes.items(), key=lambda pair: pair[1].f1):
        others = sorted(question.confusion.get(name, {}).items(), key=lambda pair: -pair[1])
        taken_for = ", ".join(f"{other} ({n})" for other, n in others if n and other != name)
        shares = f"{each.precision:.0%}", f"{each.recall:.0%}", f"{each.f1:.2f}"
        rows.append([name, f"{each.support:,}", *shares, taken_for])
    header = ["Class", "Rows", "Precision", "Recall", "F1", "Taken for"]
    return markup.table("Classes, the weakest first", header, rows)


def _groups(question: QuestionReport) -> str:
    rows = [
        [name, f"{each.answered:,}", f"{each.accuracy:.1%}", as_range(each.interval)]
        for name, each in question.groups.items()
        if each.interval
    ]
    return markup.table("Groups", ["Group", "Rows", "Accuracy", "95% interval"], rows)


def _mistakes(mistakes: Sequence[Example]) -> str:
    shown = mistakes[:_MISTAKES_SHOWN]
    rows = [
        [
            e.line,
            _shortened(e.state),
            class_name(e.label),
            class_name(e.answer),
            f"{e.certainty:.2f}",
        ]
        for e in shown
    ]
    title = f"Mistakes, the surest first ({len(shown):,} of {len(mistakes):,})"
    table = markup.table(title, ["Line", "Text", "Label", "Answer", "Certainty"], rows)
    return f'<div class="mistakes">{table}</div>'


def _shortened(state: object) -> str:
    text = as_text(
        next(iter(state.values())) if isinstance(state, dict) and len(state) == 1 else state
    )
    return f"{text[:_MAX_TEXT_SHOWN]}…" if len(text) > _MAX_TEXT_SHOWN else text
