"""The store."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from minos_core.authoring import Decision, key_of
from minos_data._records.database import DECISIONS, ERASURES, OUTCOMES, QUESTIONS, Database
from minos_data._records.export import RecordsTable
from minos_data._records.outcomes import checked, with_outcomes
from minos_data._tables.writing import write_whole

_PAGE = 500
_WRITE_PATIENCE = 8.0  # seconds; `Record` tries again, and closing a client must not take long
_RESULT = ("latency", "answers", "model", "usage", "cost", "is_cached", "error")
_BY_AGE = "before"
_LONGEST_NAME = 500


class Records:
    """Decisions and what came of them. Give it to `minos_core.Record`.

    `location` is the path of a SQLite file, which is made private to its owner, or a PostgreSQL
    URL. Threads and processes may share either. Raises `ValueError` if it cannot be opened or,
    without `create`, is not there yet. The methods block, and raise SQLAlchemy's errors if the
    database fails.
    """

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = Database(location, create)
        self._questions: dict[str, dict[str, Any]] = {}  # by digest

    def write(self, decisions: Sequence[Decision]) -> None:
        """For `Record`: keep these, but for any that began before it was erased."""
        with self._database.writing(patience=_WRITE_PATIENCE) as database:
            decisions = self._not_erased(database, decisions)
            # Each time, since the file may be a new one.
            sets = {each.digest: each.questions for each in decisions}
            insert = getattr(sa.dialects, database.dialect.name).insert
            for digest, questions in sets.items():
                new = insert(QUESTIONS).values(digest=digest, questions=self._json(questions))
                database.execute(new.on_conflict_do_nothing())
            if rows := [self._row(decision) for decision in decisions if decision.shadow is None]:
                database.execute(DECISIONS.insert(), rows)
            for each in decisions:
                if each.shadow is not None:
                    its = DECISIONS.c.id == self._name(each.id), DECISIONS.c.time == each.time
                    database.execute(
                        DECISIONS.update().where(*its).values(shadow=self._json(each.shadow))
                    )
        self._questions |= sets

    def _not_erased(self, database: sa.Connection, decisions: Sequence[Decision]) -> list[Decision]:
        earliest = min((decision.time for decision in decisions), default=math.inf)
        found = database.execute(ERASURES.select().where(ERASURES.c.until >= earliest))
        until = dict(sorted(map(tuple, found)))  # the latest for each mark
        kept = []
        for each in decisions:
            marks = (_BY_AGE, _mark("id", each.id), _mark("subject", each.subject)) if until else ()
            if any(each.time <= until.get(mark, -math.inf) for mark in marks):
                its = OUTCOMES.c.id == self._name(each.id), _has_no_decision()
                database.execute(OUTCOMES.delete().where(*its))
            else:
                kept.append(each)
        return kept

    def get(self, id: object) -> Decision | None:
        """The latest decision with this id, with its labels and signals, or None."""
        query = DECISIONS.select().where(DECISIONS.c.id == self._name(id))
        return next(iter(self._read(query.order_by(DECISIONS.c.number.desc()).limit(1))[1]), None)

    def __iter__(self) -> Iterator[Decision]:
        """Every decision, in the order of writing, read a page at a time."""
        return self._pages()

    def _pages(self, *conditions: Any) -> Iterator[Decision]:
        query, last = DECISIONS.select().where(*conditions).order_by(DECISIONS.c.number), 0
        while True:
            last, page = self._read(query.where(DECISIONS.c.number > last).limit(_PAGE))
            yield from page
            if len(page) < _PAGE:
                return

    def _read(self, query: Any) -> tuple[int, list[Decision]]:
        outcomes = defaultdict(list)
        with self._database.reading() as database:
            rows = database.execute(query).all()
            theirs = sa.select(OUTCOMES, _of_its_decision(DECISIONS.c.state).label("state"))
            theirs = theirs.where(OUTCOMES.c.id.in_([row.id for row in rows]))
            for each in database.execute(theirs.order_by(OUTCOMES.c.number)):
                outcomes[each.id].append(each)
            if any(row.digest not in self._questions for row in rows):
                self._load_questions(database)
        found = [with_outcomes(self._decision(row), _about(row, outcomes[row.id])) for row in rows]
        return rows[-1].number if rows else 0, found

    def _load_questions(self, database: sa.Connection) -> None:
        self._questions |= {
            d: msgspec.json.decode(q) for d, q in database.execute(QUESTIONS.select())
        }

    def _decision(self, row: Any) -> Decision:
        fields = {name: getattr(row, name) for name in ("id", "subject", "time", "digest")}
        fields |= {
            n: msgspec.json.decode(getattr(row, n) or "null") for n in ("state", "images", "shadow")
        }
        fields |= {"questions": self._questions[row.digest], **msgspec.json.decode(row.result)}
        return msgspec.convert(fields, Decision)

    def confirm(
        self, id: object, answers: Mapping[str, Any] | None = None, *, signal: str | None = None
    ) -> None:
        """Give a decision's right `answers` by question name, or a `signal` such as "reopened".

        The latest answer to a question wins, and a signal is never a label. An answer that does not
        fit its question raises `ValueError`. If the decision has not been written yet, the answer
        is kept, and one that turns out not to fit shows in its `rejected`.
        """
        if not answers and not signal:
            raise ValueError("give the right answers, or a signal")
        labels = {name: key_of(value) for name, value in (answers or {}).items()}
        if decision := self.get(id):
            labels = {name: checked(decision, name, value) for name, value in labels.items()}
        row = {"id": self._name(id), "time": time.time(), "labels": self._json(labels)}
        with self._database.writing() as database:
            database.execute(OUTCOMES.insert().values(**row, signal=signal and self._name(signal)))

    def erase(
        self, *, subject: object = None, id: object = None, before: date | float | str | None = None
    ) -> int:
        """Delete a subject's decisions, one decision, or all from before a time, with outcomes.

        Give exactly one, or it raises `ValueError`. A time may be ISO text, and with no zone it is
        UTC. Gives how many decisions went. Those that are still queued, in any process, will not be
        written. SQLite's file is rewritten, so that it holds no trace, which takes time in
        proportion to its size.
        """
        if [subject, id, before].count(None) != 2:
            raise ValueError("give one of subject, id and before")
        until = time.time()
        stray: Any = sa.false()  # outcomes whose decision never came
        if before is not None:
            mark, until = _BY_AGE, min(until, math.nextafter(_seconds(before), 0))
            which, stray = (
                DECISIONS.c.time <= until,
                (OUTCOMES.c.time <= until) & _has_no_decision(),
            )
        elif id is not None:
            mark, which, stray = (
                _mark("id", id),
                DECISIONS.c.id == self._name(id),
                OUTCOMES.c.id == self._name(id),
            )
        else:
            mark, which = _mark("subject", subject), DECISIONS.c.subject == self._name(subject)
        with self._database.writing(alone=True) as database:
            database.execute(ERASURES.insert().values(mark=mark, until=until))
            theirs = OUTCOMES.c.id.in_(sa.select(DECISIONS.c.id).where(which))
            stays = _of_its_decision(which.is_not(True)).is_(True)  # where an id was used again
            database.execute(OUTCOMES.delete().where((theirs & ~stays) | stray))
            count = database.execute(DECISIONS.delete().where(which)).rowcount
        self._database.scrub()
        return count

    def export(
        self, path: str | os.PathLike[str], *, shadow: bool = False, format: str | None = None
    ) -> int:
        """Write the latest decision of each id as a table, and give the number of rows.

        Its columns are id, time, state, then NAME, NAME_certainty and NAME_label for each question,
        and error. With `shadow` it has the shadow's answers, and only the rows that have some.
        `format` names one such as "csv", where the path's ending does not. Raises `ValueError` for
        an unknown one, and `OSError`.
        """
        later = DECISIONS.alias()
        with self._database.reading() as database:
            self._load_questions(database)
            end = database.scalar(sa.select(sa.func.max(DECISIONS.c.number))) or 0
            is_repeated = sa.exists().where(
                later.c.id == DECISIONS.c.id, later.c.number.between(DECISIONS.c.number + 1, end)
            )
            which = [DECISIONS.c.number <= end, ~is_repeated]
            which += [DECISIONS.c.shadow.is_not(None)] * shadow
            count = database.scalar(sa.select(sa.func.count()).select_from(DECISIONS).where(*which))
        names = [name for questions in self._questions.values() for name in questions]
        write_whole(
            Path(path), RecordsTable(lambda: self._pages(*which), count or 0, names, shadow), format
        )
        return count or 0

    def _row(self, decision: Decision) -> dict[str, Any]:
        return {
            "id": self._name(decision.id),
            "subject": None if decision.subject is None else self._name(decision.subject),
            "time": decision.time,
            "digest": decision.digest,
            "state": self._json(decision.state),
            "images": self._json(decision.images),
            "result": self._json({name: getattr(decision, name) for name in _RESULT}),
        }

    def _json(self, value: object) -> str:
        """With escapes, if the database cannot hold one of its characters."""
        text = msgspec.json.encode(value).decode()
        try:
            text.encode(self._database.encoding)
        except UnicodeError:
            return json.dumps(json.loads(text), separators=(",", ":"))
        return text

    def _name(self, value: object) -> str:
        encoding = self._database.encoding
        return _indexable(value).encode(encoding, "backslashreplace").decode(encoding)

    def close(self) -> None:
        """Close the connections. They reopen if it is used again."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _of_its_decision(value: Any) -> Any:
    """From the latest decision that had an outcome's id when it was given. Null if none had."""
    its = DECISIONS.c.id == OUTCOMES.c.id, DECISIONS.c.time <= OUTCOMES.c.time
    latest = DECISIONS.c.time.desc(), DECISIONS.c.number.desc()
    return sa.select(value).where(*its).order_by(*latest).limit(1).scalar_subquery()


def _about(row: Any, outcomes: Sequence[Any]) -> list[tuple[dict[str, Any], str | None]]:
    """A label does not pass to another text that was later given the same id."""
    fitting = (each for each in outcomes if each.state in (None, row.state))
    return [(msgspec.json.decode(each.labels), each.signal) for each in fitting]


def _has_no_decision() -> Any:
    return ~sa.exists().where(DECISIONS.c.id == OUTCOMES.c.id)


def _indexable(value: object) -> str:
    """An id or a subject as text that any database can index."""
    text = str(value).replace("\0", "\\0").encode(errors="backslashreplace")
    return text.decode() if len(text) <= _LONGEST_NAME else sha256(text).hexdigest()


def _mark(kind: str, value: object) -> str:
    return "" if value is None else sha256(f"{kind} {_indexable(value)}".encode()).hexdigest()


def _seconds(moment: date | float | str) -> float:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, date):
        return float(moment)
    when = (
        moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    )
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
