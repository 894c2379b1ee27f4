"""What the tools take and give. A model reads the descriptions."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Text = Annotated[str | dict[str, Any], Meta(description="The text, or an object of several.")]


class Question(Struct, forbid_unknown_fields=True, omit_defaults=True):
    type: Annotated[
        Literal["noul", "choice", "score", "tags"],
        Meta(
            description="noul is yes or no. choice picks one option, tags any, and score a level."
        ),
    ]
    instructions: Annotated[str | None, Meta(description="The question, in words.")] = None
    criteria: Annotated[
        dict[str, str | None] | list[str] | None,
        Meta(
            description="The options, each with a description. For a score, a list, lowest first."
        ),
    ] = None


_Questions = Annotated[dict[str, Question], Meta(description="Each question, by a short name.")]


EXAMPLE = '{"team": {"type": "choice", "instructions": "Who?", "criteria": ["sales", "billing"]}}'


class AskAbout(Struct, forbid_unknown_fields=True):
    text: _Text


class Ask(AskAbout):
    questions: _Questions


class Answer(Struct, omit_defaults=True):
    value: Any
    certainty: Annotated[float | None, Meta(description="How sure the answer is, from 0 to 1.")]
    probability: Annotated[float | None, Meta(description="For a noul, that of yes.")] = None
    probabilities: dict[str, float] | None = None


class Answers(Struct):
    answers: dict[str, Answer]
    model: str | None


class Rank(Struct, forbid_unknown_fields=True):
    query: str
    items: list[_Text]
    top: Annotated[int, Meta(ge=1, description="How many of the best to return.")] | None = None


class RankedItem(Struct):
    index: Annotated[int, Meta(description="Its place in items, from 0.")]
    score: Annotated[float, Meta(description="From 0, unrelated, to 1, a full answer.")]
    item: Any


class Ranking(Struct):
    ranked: list[RankedItem]


class AnswerFile(Struct, forbid_unknown_fields=True):
    questions: Annotated[
        dict[str, Question] | str,
        Meta(description="Each question by a short name, or the name of a tool that has its own."),
    ]
    input: Annotated[str, Meta(description="A .csv, .jsonl, .xlsx, .parquet or .txt file.")]
    output: Annotated[str, Meta(description="The table to write, such as answers.csv.")]
    column: Annotated[str | list[str] | None, Meta(description="The column with the text.")] = None
    prefix: Annotated[str, Meta(description="For the added columns, if their names are taken.")] = (
        ""
    )


class Summary(Struct):
    output: str
    rows: int
    reused: int
    failed: int
    first_error: str | None
    cost: Annotated[float, Meta(description="US dollars.")]
    counts: Annotated[dict[str, dict[str, int]], Meta(description="How often each answer came.")]
    notes: list[str]
