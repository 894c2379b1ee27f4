"""The wording and layout of a packed request. Changing a word here can change answers.

The state has a member for each row: `item_1`, `item_2` and so on. Each question is repeated for
each row, with one more sentence that names that row's member. If a row mentions such a name
itself, the numbers start higher.
"""

import copy
import re
from itertools import count
from typing import Any

from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet, unchecked_set

_SENTENCE = "Answer about {item} only, and ignore the other items."
# What packing adds to each question, with its longer name, and to each row's state.
EXTRA_QUESTION_BYTES, EXTRA_STATE_BYTES = len(_SENTENCE) + 8, 11
_ITEM_NAME = re.compile(rb"item_(\d{1,9})")
_FIRST_PLACES_APART = 1000
_SIZES_KEPT = 8  # pack sizes to cache; each holds the JSON of all its questions


def item_name(place: int) -> str:
    return f"item_{place + 1}"


def first_free_place(rows: int, content: bytes) -> int:
    """Where to start numbering `rows` rows, so that no name is one that `content` mentions."""
    mentioned = {int(number) for number in _ITEM_NAME.findall(content)}
    starts = count(0, _FIRST_PLACES_APART)
    return next(at for at in starts if mentioned.isdisjoint(range(at + 1, at + rows + 1)))


def packed_questions(questions: QuestionSet, rows: int, first: int = 0) -> QuestionSet:
    """For `rows` rows: the first row's questions in their order, then the second's, and so on."""
    by_size: dict[tuple[int, int], QuestionSet] = questions._memo.get("packed", {})
    if (rows, first) not in by_size:
        named = {
            f"r{place + 1}_{name}": about_item(question, first + place)
            for place in range(rows)
            for name, question in questions.items()
        }
        # A new dict, because other threads may be reading the old one.
        by_size = dict([*by_size.items(), ((rows, first), unchecked_set(named))][-_SIZES_KEPT:])
        questions._memo["packed"] = by_size
    return by_size[rows, first]


def about_item(question: Question[Any], place: int) -> Question[Any]:
    given, sentence = question._wire.get("instructions"), _SENTENCE.format(item=item_name(place))
    instructions: object
    if given is None:
        instructions = sentence
    else:
        instructions = f"{given}\n{sentence}" if isinstance(given, str) else [given, sentence]
    copied = copy.copy(question)
    copied._wire, copied._name = {**question._wire, "instructions": instructions}, None
    return copied
