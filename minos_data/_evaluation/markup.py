"""The parts of a self-contained page. Every value goes in through `escape`, so text stays text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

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
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Minos</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width">{body}</html>'
    )


def tag(name: str, text: object, kind: str = "") -> str:
    attribute = f" class={kind}" if kind else ""
    return f"<{name}{attribute}>{escape(str(text))}</{name}>"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(tag("th", name) for name in header)]
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'{tag("h3", title)}<div class="scroll"><table>{body}</table></div>'


def wrapped(parts: Iterable[str]) -> str:
    start = '<div class="minos tex2jax_ignore mathjax_ignore">'
    return "\n".join([_STYLE, start, *parts, "</div>"]).encode(errors="backslashreplace").decode()


def image(png: bytes, description: str) -> str:
    data = base64.b64encode(png).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def as_range(interval: Sequence[float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"
