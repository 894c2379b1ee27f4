"""The store."""

import json
import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from minos_core.authoring import Decision, key_of
from minos_data._records.database import (
    DECISIONS,
    ERASURES,
    NO_TENANT,
    OUTCOMES,
    QUESTIONS,
    Database,
)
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

    An id or a subject belongs to one `tenant`. Without that argument, it means the records that
    have no tenant.
    """

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = Database(location, create)

    def write(self, decisions: Sequence[Decision]) -> None:
        """For `Record`: keep these, but for any that began before it was erased."""
        with self._database.writing(patience=_WRITE_PATIENCE) as database:
            decisions = self._not_erased(database, decisions)
            sets = {each.digest: each.questions for each in decisions}
            if new := [{"digest": d, "questions": self._json(sets[d])} for d in sorted(sets)]:
                insert = getattr(sa.dialects, database.dialect.name).insert
                database.execute(insert(QUESTIONS).on_conflict_do_nothing(), new)
            if rows := [self._row(decision) for decision in decisions if decision.shadow is None]:
                database.execute(DECISIONS.insert(), rows)
            for each in decisions:
                if each.shadow is not None:
                    its = (
                        self._with_id(DECISIONS, each.id, each.tenant),
                        DECISIONS.c.time == each.time,
                    )
                    database.execute(
                        DECISIONS.update().where(*its).values(shadow=self._json(each.shadow))
                    )

    def _not_erased(self, database: sa.Connection, decisions: Sequence[Decision]) -> list[Decision]:
        earliest = min((decision.time for decision in decisions), default=math.inf)
        found = database.execute(ERASURES.select().where(ERASURES.c.until >= earliest))
        until = dict(sorted(map(tuple, found)))  # the latest for each mark
        kept = []
        for each in decisions:
            if until and any(each.time <= until.get(mark, -math.inf) for mark in _marks(each)):
                its = self._with_id(OUTCOMES, each.id, each.tenant), _has_no_decision()
                database.execute(OUTCOMES.delete().where(*its))
            else:
                kept.append(each)
        return kept

    def get(self, id: object, *, tenant: str | None = None) -> Decision | None:
        """The latest decision with this id, with its labels and signals, or None."""
        query = DECISIONS.select().where(self._with_id(DECISIONS, id, tenant))
        return next(iter(self._read(query.order_by(DECISIONS.c.number.desc()).limit(1))[1]), None)

    def __iter__(self) -> Iterator[Decision]:
        """Every tenant's decisions, in the order of writing, read a page at a time."""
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
                outcomes[each.tenant, each.id].append(each)
            questions = _question_sets(database, list({row.digest for row in rows}))
        found = [
            with_outcomes(_decision(row, questions), _about(row, outcomes[row.tenant, row.id]))
            for row in rows
        ]
        return rows[-1].number if rows else 0, found

    def confirm(
        self,
        id: object,
        answers: Mapping[str, Any] | None = None,
        *,
        signal: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Give a decision's right `answers` by question name, or a `signal` such as "reopened".

        The latest answer to a question wins, and a signal is never a label. An answer that does not
        fit its question raises `ValueError`. If the decision has not been written yet, the answer
        is kept, and one that turns out not to fit shows in its `rejected`.
        """
        if not answers and not signal:
            raise ValueError("give the right answers, or a signal")
        labels = {name: key_of(value) for name, value in (answers or {}).items()}
        if decision := self.get(id, tenant=tenant):
            labels = {name: checked(decision, name, value) for name, value in labels.items()}
        row = {"id": self._name(id), "time": time.time(), "labels": self._json(labels)}
        row |= {"tenant": self._tenant(tenant), "signal": signal and self._name(signal)}
        with self._database.writing() as database:
            database.execute(OUTCOMES.insert().values(row))

    def erase(
        self,
        *,
        subject: object = None,
        id: object = None,
        before: date | float | str | None = None,
        tenant: str | None = None,
    ) -> int:
        """Delete a subject's decisions, one decision, or all from before a time, with outcomes.

        Give exactly one, or it raises `ValueError`. A time may be ISO text, and with no zone it is
        UTC. Without `tenant`, `before` covers every tenant. The others then cover none, and warn if
        a tenant has a match.

        Gives how many decisions went. Those that are still queued, in any process, will not be
        written. SQLite's file is rewritten, so that it holds no trace, which takes time in
        proportion to its size.
        """
        if [subject, id, before].count(None) != 2:
            raise ValueError("give one of subject, id and before")
        until = time.time()
        stray: Any = sa.false()  # outcomes whose decision never came
        if before is not None:
            mark, until = _age_mark(tenant), min(until, math.nextafter(_seconds(before), 0))
            match, stray = (
                DECISIONS.c.time <= until,
                (OUTCOMES.c.time <= until) & _has_no_decision(),
            )
        elif id is not None:
            mark = _mark("id", id, tenant)
            match, stray = DECISIONS.c.id == self._name(id), OUTCOMES.c.id == self._name(id)
        else:
            mark, match = (
                _mark("subject", subject, tenant),
                DECISIONS.c.subject == self._name(subject),
            )
        which = match
        if before is None or tenant is not None:
            which &= DECISIONS.c.tenant == self._tenant(tenant)
            stray &= OUTCOMES.c.tenant == self._tenant(tenant)
        with self._database.writing(alone=True) as database:
            database.execute(ERASURES.insert().values(mark=mark, until=until))
            erased = sa.select(DECISIONS.c.tenant, DECISIONS.c.id).where(which)
            theirs = sa.tuple_(OUTCOMES.c.tenant, OUTCOMES.c.id).in_(erased)
            stays = _of_its_decision(which.is_not(True)).is_(True)  # where an id was used again
            database.execute(OUTCOMES.delete().where((theirs & ~stays) | stray))
            count = database.execute(DECISIONS.delete().where(which)).rowcount
            others = database.scalars(sa.select(DECISIONS.c.tenant).where(match).distinct()).all()
        self._database.scrub()
        if others and tenant is None:
            problem = "these tenants have a match, which stays unless you name the tenant"
            warnings.warn(f"{problem}: {', '.join(sorted(others))}", stacklevel=2)
        return count

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        shadow: bool = False,
        format: str | None = None,
        tenant: str | None = None,
    ) -> int:
        """Write the latest decision of each id as a table, and give the number of rows.

        Its columns are id, time, state, then NAME, NAME_certainty and NAME_label for each question,
        and error. Without `tenant` it covers every tenant, and begins with a column tenant if any
        row has one. With `shadow` it has the shadow's answers, and only the rows that have some.
        `format` names one such as "csv", where the path's ending does not. Raises `ValueError` for
        an unknown one, and `OSError`.
        """
        later, own = DECISIONS.alias(), DECISIONS.c
        with self._database.reading() as database:
            end = database.scalar(sa.select(sa.func.max(own.number))) or 0
            is_repeated = sa.exists().where(
                later.c.id == own.id,
                later.c.tenant == own.tenant,
                later.c.number.between(own.number + 1, end),
            )
            which = [own.number <= end, ~is_repeated, *[own.shadow.is_not(None)] * shadow]
            which += [own.tenant == self._tenant(tenant)] * (tenant is not None)
            totals = sa.select(sa.func.count(), sa.func.max(own.tenant)).where(*which)
            count, any_tenant = database.execute(totals).one()
            by_age = sa.select(own.digest).where(*which).group_by(own.digest)
            digests = database.scalars(by_age.order_by(sa.func.min(own.number))).all()
            sets = _question_sets(database, sa.select(own.digest).where(*which))
        names = [name for digest in digests for name in sets[digest]]
        table = RecordsTable(
            lambda: self._pages(*which), count, names, shadow, bool(any_tenant) and tenant is None
        )
        write_whole(Path(path), table, format)
        return int(count)

    def _with_id(self, table: sa.Table, id: object, tenant: str | None) -> Any:
        return (table.c.id == self._name(id)) & (table.c.tenant == self._tenant(tenant))

    def _tenant(self, tenant: str | None) -> str:
        if tenant == NO_TENANT:
            raise ValueError("a tenant's name cannot be empty")
        return NO_TENANT if tenant is None else self._name(tenant)

    def _row(self, decision: Decision) -> dict[str, Any]:
        return {
            "id": self._name(decision.id),
            "subject": None if decision.subject is None else self._name(decision.subject),
            "tenant": self._tenant(decision.tenant),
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


def _question_sets(database: sa.Connection, digests: Any) -> dict[str, dict[str, Any]]:
    found = database.execute(QUESTIONS.select().where(QUESTIONS.c.digest.in_(digests)))
    return {digest: msgspec.json.decode(questions) for digest, questions in found}


def _decision(row: Any, questions: Mapping[str, dict[str, Any]]) -> Decision:
    fields = {name: getattr(row, name) for name in ("id", "subject", "time", "digest")}
    fields |= {
        n: msgspec.json.decode(getattr(row, n) or "null") for n in ("state", "images", "shadow")
    }
    fields |= {"questions": questions[row.digest], "tenant": row.tenant or None}
    return msgspec.convert(fields | msgspec.json.decode(row.result), Decision)


def _of_its_decision(value: Any) -> Any:
    """From the latest decision that had an outcome's id when it was given. Null if none had."""
    its = _is_its_decision(), DECISIONS.c.time <= OUTCOMES.c.time
    latest = DECISIONS.c.time.desc(), DECISIONS.c.number.desc()
    return sa.select(value).where(*its).order_by(*latest).limit(1).scalar_subquery()


def _about(row: Any, outcomes: Sequence[Any]) -> list[tuple[dict[str, Any], str | None]]:
    """A label does not pass to another text that was later given the same id."""
    fitting = (each for each in outcomes if each.state in (None, row.state))
    return [(msgspec.json.decode(each.labels), each.signal) for each in fitting]


def _has_no_decision() -> Any:
    return ~sa.exists().where(_is_its_decision())


def _is_its_decision() -> Any:
    return (DECISIONS.c.id == OUTCOMES.c.id) & (DECISIONS.c.tenant == OUTCOMES.c.tenant)


def _indexable(value: object) -> str:
    """An id or a subject as text that any database can index."""
    text = str(value).replace("\0", "\\0").encode(errors="backslashreplace")
    return text.decode() if len(text) <= _LONGEST_NAME else sha256(text).hexdigest()


def _mark(kind: str, value: object, tenant: str | None) -> str:
    """Stands for what was erased, without holding it."""
    owner = "" if tenant is None else f"\0{tenant}"
    return (
        "" if value is None else sha256(f"{kind} {_indexable(value)}{owner}".encode()).hexdigest()
    )


def _age_mark(tenant: str | None) -> str:
    return _BY_AGE if tenant is None else _mark(_BY_AGE, "", tenant)


def _marks(decision: Decision) -> list[str]:
    """Those of each erasure that could cover `decision`."""
    named = (_mark(kind, getattr(decision, kind), decision.tenant) for kind in ("id", "subject"))
    return [_BY_AGE, _age_mark(decision.tenant), *named]


def _seconds(moment: date | float | str) -> float:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, date):
        return float(moment)
    when = (
        moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    )
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
