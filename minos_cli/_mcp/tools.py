"""The tools: what each is for, and what it does."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from minos_cli._mcp import shapes
from minos_cli._mcp.files import Files, Report
from minos_client import Client
from minos_core import QuestionSet
from minos_core.authoring import as_text
from minos_data.internal import level_texts

_ASK = (
    "Ask yes/no, choice, score or tags questions about one text, and get answers with "
    "probabilities. Use it to classify, triage or check something cheaply, when you need to know "
    "how sure the answer is. It cannot write text or explain."
)
_RANK = (
    "Order items by how well each answers a query, the best first. Use it to pick the few that are "
    "worth reading from many search results, passages or file names."
)
_ANSWER_FILE = (
    "Ask the same questions about every row of a table, and write a copy with the answers. Use it "
    "instead of many calls of ask. It returns counts, not rows. Rows that were answered before "
    "cost nothing. Paths start from {}, and must stay inside it."
)


class Tool(NamedTuple):
    description: str
    takes: type
    gives: type
    run: Callable[[Any, Report], object]
    is_read_only: bool = True


class Toolbox:
    def __init__(self, client: Client) -> None:
        self._client, self._sets = client, dict[str, QuestionSet]()
        self.tools = {
            "ask": Tool(_ASK, shapes.Ask, shapes.Answers, self._ask),
            "rank": Tool(_RANK, shapes.Rank, shapes.Ranking, self._rank),
        }

    def add_files(self, root: Path, pace: dict[str, Any]) -> None:
        files = Files(self._client, root, pace)

        def run(call: shapes.AnswerFile, report: Report) -> object:
            if not isinstance(given := call.questions, str):
                return files.answer(_as_set(given), call, report)
            if given not in self._sets:
                raise ValueError(
                    f"no tool {given!r} has questions of its own; give them as an object"
                )
            return files.answer(self._sets[given], call, report)

        description = _ANSWER_FILE.format(root.resolve())
        self.tools["answer_file"] = Tool(description, shapes.AnswerFile, shapes.Summary, run, False)

    def add_questions(self, name: str, questions: QuestionSet) -> None:
        if (name := re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]) in self.tools:
            raise ValueError(f"two tools would be called {name}; rename a file of questions")
        listed = (f"{key}: {as_text(each.instructions)}" for key, each in questions.items())
        description = "Use this when you need to know any of these about a text. " + " ".join(
            listed
        )

        def run(call: shapes.AskAbout, report: Report) -> object:
            return self._answers(questions, call.text)

        self._sets[name] = questions
        self.tools[name] = Tool(description, shapes.AskAbout, shapes.Answers, run)

    def _ask(self, call: shapes.Ask, report: Report) -> object:
        return self._answers(_as_set(call.questions), call.text)

    def _answers(self, questions: QuestionSet, text: object) -> shapes.Answers:
        if not (text.strip() if isinstance(text, str) else text):
            raise ValueError("the text is empty")
        found = msgspec.convert(self._client.evaluate(questions, text).to_dict(), shapes.Answers)
        for name, answer in found.answers.items():
            if (
                questions[name].kind == "score" and type(answer.value) is int
            ):  # an index says little
                levels = level_texts(questions[name])
                chances = (answer.probabilities or {}).items()
                answer.value = levels[answer.value]
                answer.probabilities = {levels[int(level)]: chance for level, chance in chances}
        return found

    def _rank(self, call: shapes.Rank, report: Report) -> object:
        if not call.query.strip():
            raise ValueError("the query is empty")
        ranked = self._client.rank(call.query, call.items, top=call.top)
        return shapes.Ranking([shapes.RankedItem(r.index, r.score, r.item) for r in ranked])


def _as_set(questions: dict[str, shapes.Question]) -> QuestionSet:
    for name, each in questions.items():
        if not each.criteria and each.type == "noul" and not (each.instructions or "").strip():
            raise ValueError(f"the question {name!r} has no instructions")
    return QuestionSet.from_wire(msgspec.to_builtins(questions), warn=False)
