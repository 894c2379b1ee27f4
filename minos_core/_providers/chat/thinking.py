"""Tells a chat model's answer from the thinking that comes before it."""

import re
from collections.abc import Sequence

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_THOUGHT_START = re.compile(
    rf"\s*(?:<{_TAG}>|\[THINK\]|◁think▷|<\|channel\|?>|<\|begin_of_thought\|>)", re.IGNORECASE
)
_THOUGHT_END = re.compile(
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>"
    r"|<\|end_of_thought\|>",
    re.IGNORECASE,
)
_END_OF_TURN = re.compile(r"\s*(?:<[^<>]+>|\[/?[A-Z_]{2,}\])?\s*")  # such as <|im_end|>, or a blank


def without_thinking(content: str) -> str:
    """What follows the last thought. It is empty if the model never finished thinking.

    A chat template may write the opening tag itself, so a closing tag counts without one.
    """
    rest = _THOUGHT_END.split(content)[-1]
    return "" if _THOUGHT_START.match(rest) else rest


def first_token_of(answer: str, tokens: Sequence[str], has_thought: bool) -> int | None:
    """The index of the token that begins `answer`, or None if that is not certain.

    Some servers give the tokens of the thinking too, and some give only those of the answer.
    """
    answer, tokens = answer.strip(), list(tokens)
    while len(tokens) > 1 and _END_OF_TURN.fullmatch(tokens[-1]):
        tokens.pop()
    written = "".join(tokens).rstrip()
    if answer and written.endswith(answer):
        start = len(written) - len(answer)
    elif answer and not has_thought and answer.startswith(written.lstrip()[:1]):
        start = len(written) - len(written.lstrip())  # the server gave only the first tokens
    else:
        return None
    for index, token in enumerate(tokens):
        if (start := start - len(token)) < 0:
            return index
    return 0  # the server does not say which tokens were written
