"""A report as HTML. Every value goes in through `escape`, so a row's text stays text."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.util import find_spec

from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.question_report import Example, QuestionReport, class_name
from minos_data._tables.cells import as_text

_MISTAKES_SHOWN, _MAX_TEXT_SHOWN = 200, 600
_STYLE = """<style>
.minos { font: 15px/1.45 system-ui, sans-serif; max-width: 68rem; margin: auto; }
.minos img { max-width: 100%; }
.minos .warning { border-left: 4px solid #c2410c; padding: .4em .8em; background: #c2410c18; }
.minos .advice { border-left: 4px solid #1f5fa8; padding: .4em .8em; background: #1f5fa818; }
.minos .scroll { max-height: 28rem; overflow: auto; border: 1px solid #8884; }
.minos table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
.minos th { position: sticky; top: 0; background: #e8ebf0; color: #111; }
.minos th, .minos td { padding: .25em .6em; text-align: left; vertical-align: top; }
.minos td { border-top: 1px solid #8883; white-space: pre-wrap; }
.minos td { overflow-wrap: anywhere; min-width: 3.5em; }
.minos .mistakes td:is(:nth-child(3), :nth-child(4)) { width: 23%; }
</style>"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Minos evaluation</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width">{body}</html>'
    )


def sections(
    questions: Mapping[str, QuestionReport],
    mistakes: Sequence[Example],
    models: Sequence[str],
    targets: Targets,
) -> str:
    parts = [_STYLE, '<div class="minos tex2jax_ignore mathjax_ignore">', _tag("h1", "Evaluation")]
    if models:
        parts.append(_tag("p", f"Model: {', '.join(models)}"))
    for name, question in questions.items():
        parts += [_tag("h2", name), *(_tag("p", text, "warning") for text in question.warnings)]
        parts.append(_tag("p", _headline(question)))
        parts += [_tag("p", text, "advice") for text in question.advice(*targets)]
        if question.answered:
            parts += [_picture(name, question, targets.accuracy), _classes(question)]
            parts.append(_mistakes([each for each in mistakes if each.question == name]))
    return "\n".join([*parts, "</div>"]).encode(errors="backslashreplace").decode()


def _tag(name: str, text: object, kind: str = "") -> str:
    attribute = f" class={kind}" if kind else ""
    return f"<{name}{attribute}>{escape(str(text))}</{name}>"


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
    data = base64.b64encode(picture.getvalue()).decode()
    return (
        f'<img alt="Reliability, and accuracy against coverage" src="data:image/png;base64,{data}">'
    )


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(_tag("th", name) for name in header)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in rows]
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'{_tag("h3", title)}<div class="scroll"><table>{body}</table></div>'


def _classes(question: QuestionReport) -> str:
    """The table of classes. Confusions are listed, since a matrix is unreadable when large."""
    rows = []
    for name, each in sorted(question.classes.items(), key=lambda pair: pair[1].f1):
        others = sorted(question.confusion[name].items(), key=lambda pair: -pair[1])
        taken_for = ", ".join(f"{other} ({n})" for other, n in others if n and other != name)
        shares = f"{each.precision:.0%}", f"{each.recall:.0%}", f"{each.f1:.2f}"
        rows.append([name, f"{each.support:,}", *shares, taken_for])
    header = ["Class", "Rows", "Precision", "Recall", "F1", "Taken for"]
    return _table("Classes, the weakest first", header, rows)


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
    table = _table(title, ["Line", "Text", "Label", "Answer", "Certainty"], rows)
    return f'<div class="mistakes">{table}</div>'


def _shortened(state: object) -> str:
    text = as_text(
        next(iter(state.values())) if isinstance(state, dict) and len(state) == 1 else state
    )
    return f"{text[:_MAX_TEXT_SHOWN]}…" if len(text) > _MAX_TEXT_SHOWN else text
