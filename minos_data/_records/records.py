"""The store of recorded decisions."""

import json
import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from minos_core.authoring import Decision
from minos_core.internal import key_of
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
_DAY, _EXPIRY_INTERVAL = 86_400, 6 * 3600
_EVERY_TENANT = "\0"  # in a tombstone
_WRITE_LOCK_TIMEOUT = 8.0  # short, since `Record` retries and closing must be quick
_RESULT = ("latency", "answers", "model", "usage", "cost", "is_cached", "error")
_BY_AGE = "before"
_MAX_NAME_BYTES = 500


class Records:
    """A store of decisions and their outcomes. Give it to `minos_core.Record`.

    Threads and processes may share one store. The methods block, and raise SQLAlchemy's errors if
    the database fails. As a context manager, it closes on exit.

    Ids and subjects are separate for each tenant. A method that is given one without a `tenant`
    looks only at the records that have no tenant.

    Args:
        location: A PostgreSQL URL, or the path of a SQLite file. Only its owner can read a new
            file.
        create: Whether to create the store if it does not exist.
        keep_days: Erase decisions once they are this many days old, give or take six hours. That is
            done on opening and while writing.

    Raises:
        ValueError: The store cannot be opened, or does not exist and `create` is false.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        create: bool = True,
        keep_days: float | None = None,
    ) -> None:
        if keep_days is not None and (isinstance(keep_days, bool) or not keep_days > 0):
            raise ValueError(f"keep_days must be a number above 0, not {keep_days!r}")
        self._database = Database(location, create)
        self._keep_days, self._next_expiry = keep_days, 0.0
        self.expire()

    def expire(self) -> None:
        """Erase what is older than `keep_days`. Only an idle program need call this."""
        if self._keep_days is None or (now := time.time()) < self._next_expiry:
            return
        interval = min(_EXPIRY_INTERVAL, self._keep_days * _DAY / 4)
        self._next_expiry, cutoff = now + interval / 6, now - self._keep_days * _DAY
        # Erasing rewrites a SQLite file, so wait until the oldest is overdue and take many.
        overdue = sa.exists().where(DECISIONS.c.time < cutoff - interval)
        with suppress(sa.exc.OperationalError):  # the store is busy or down, so try again later
            with self._database.reading(_WRITE_LOCK_TIMEOUT) as database:
                is_due = database.scalar(sa.select(overdue))
            if is_due:
                self.erase(before=cutoff)

    def write(self, decisions: Sequence[Decision]) -> None:
        """Store decisions. `Record` calls this.

        A decision is skipped if an erasure that covers it was made after it began.
        """
        with self._database.writing(timeout=_WRITE_LOCK_TIMEOUT) as database:
            decisions = self._not_erased(database, decisions)
            sets = {each.digest: each.questions for each in decisions}
            if new := [{"digest": d, "questions": self._json(sets[d])} for d in sorted(sets)]:
                insert = getattr(sa.dialects, database.dialect.name).insert
                database.execute(insert(QUESTIONS).on_conflict_do_nothing(), new)
            if rows := [self._row(decision) for decision in decisions if decision.shadow is None]:
                database.execute(DECISIONS.insert(), rows)
            for each in decisions:
                if each.shadow is not None:
                    conditions = (
                        self._with_id(DECISIONS, each.id, each.tenant),
                        DECISIONS.c.time == each.time,
                    )
                    database.execute(
                        DECISIONS.update().where(*conditions).values(shadow=self._json(each.shadow))
                    )
        self.expire()

    def _not_erased(self, database: sa.Connection, decisions: Sequence[Decision]) -> list[Decision]:
        earliest = min((decision.time for decision in decisions), default=math.inf)
        found = database.execute(ERASURES.select().where(ERASURES.c.until >= earliest))
        until = dict(sorted(map(tuple, found)))  # the latest for each mark
        kept = []
        for each in decisions:
            if until and any(each.time <= until.get(mark, -math.inf) for mark in _tombstones(each)):
                conditions = self._with_id(OUTCOMES, each.id, each.tenant), _has_no_decision()
                database.execute(OUTCOMES.delete().where(*conditions))
            else:
                kept.append(each)
        return kept

    def get(self, id: object, *, tenant: str | None = None) -> Decision | None:
        """Return the latest decision with this id, with its labels and signals, or None."""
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
            theirs = sa.select(OUTCOMES, _from_outcomes_decision(DECISIONS.c.state).label("state"))
            theirs = theirs.where(OUTCOMES.c.id.in_([row.id for row in rows]))
            for each in database.execute(theirs.order_by(OUTCOMES.c.number)):
                outcomes[each.tenant, each.id].append(each)
            questions = _question_sets(database, list({row.digest for row in rows}))
        found = [
            with_outcomes(
                _decision(row, questions), _outcomes_for(row, outcomes[row.tenant, row.id])
            )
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
        """Record what happened after a decision.

        If the decision has not been written yet, the answers are kept and checked later. One that
        does not fit its question then shows in the decision's `rejected`.

        Args:
            id: The decision's id.
            answers: The right answers, by question name. The latest answer to a question wins.
            signal: An event such as "reopened". It is never used as a label.
            tenant: The decision's tenant.

        Raises:
            ValueError: An answer does not fit its question, or there is neither an answer nor a
                signal.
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
        all_tenants: bool = False,
    ) -> int:
        """Delete decisions and their outcomes. Give exactly one of `subject`, `id` and `before`.

        Matching decisions that are still queued, in any process, will not be written. A SQLite file
        is rewritten so that it holds no trace, which takes time in proportion to its size.

        Args:
            subject: Delete this subject's decisions.
            id: Delete the decisions with this id.
            before: Delete the decisions from before this date, datetime, Unix time or ISO text. A
                time with no zone is UTC.
            tenant: Delete only this tenant's decisions. Without it, `before` covers every tenant.
                `subject` and `id` then cover only records with no tenant, and warn if a tenant has
                a match too.
            all_tenants: Delete the matches of every tenant, and those with none.

        Returns:
            How many decisions were deleted.

        Raises:
            ValueError: Not exactly one of the three is given, `before` is not a valid time, or
                the only matches belong to tenants that were not named. Nothing is erased then.
        """
        if [subject, id, before].count(None) != 2:
            raise ValueError("give one of subject, id and before")
        if all_tenants and tenant is not None:
            raise ValueError("name one tenant or all of them, but not both")
        until, owner = time.time(), _EVERY_TENANT if all_tenants else tenant
        stray: Any = sa.false()  # outcomes whose decision was never written
        if before is not None:
            mark, until = _age_tombstone(tenant), min(until, math.nextafter(_seconds(before), 0))
            match = DECISIONS.c.time <= until
            stray = (OUTCOMES.c.time <= until) & _has_no_decision()
        elif id is not None:
            mark = _tombstone("id", id, owner)
            match, stray = DECISIONS.c.id == self._name(id), OUTCOMES.c.id == self._name(id)
        else:
            mark = _tombstone("subject", subject, owner)
            match = DECISIONS.c.subject == self._name(subject)
        which = match
        if not all_tenants and (before is None or tenant is not None):
            which &= DECISIONS.c.tenant == self._tenant(tenant)
            stray &= OUTCOMES.c.tenant == self._tenant(tenant)
        with self._database.writing(exclusive=True) as database:
            database.execute(ERASURES.insert().values(mark=mark, until=until))
            erased = sa.select(DECISIONS.c.tenant, DECISIONS.c.id).where(which)
            theirs = sa.tuple_(OUTCOMES.c.tenant, OUTCOMES.c.id).in_(erased)
            # An id may be reused, so keep the outcomes of a decision that is not being erased.
            stays = _from_outcomes_decision(which.is_not(True)).is_(True)
            database.execute(OUTCOMES.delete().where((theirs & ~stays) | stray))
            count = database.execute(DECISIONS.delete().where(which)).rowcount
            others = database.scalars(sa.select(DECISIONS.c.tenant).where(match).distinct()).all()
            if others and tenant is None and not count:
                raise ValueError(
                    f"nothing was erased, since only these tenants have a match: "
                    f"{', '.join(sorted(others))}. Name one, or give all_tenants=True"
                )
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
        """Write the latest decision for each id as a table.

        The columns are id, time and state, then NAME, NAME_certainty and NAME_label for each
        question, and error. A NAME that would clash gets `question_` in front.

        Args:
            path: The file to write, or `-` for standard output.
            shadow: Write the shadow's answers instead, and only the rows that have them.
            format: A format such as "csv", if the path's extension does not give one.
            tenant: Write only this tenant's decisions. By default all are written, with a first
                column tenant if any row has one.

        Returns:
            How many rows were written.

        Raises:
            ValueError: The format is unknown or cannot hold the rows.
            OSError: The file cannot be written.
        """
        later, own = DECISIONS.alias(), DECISIONS.c
        with self._database.reading() as database:
            end = database.scalar(sa.select(sa.func.max(own.number))) or 0
            is_repeated = sa.exists().where(
                later.c.id == own.id,
                later.c.tenant == own.tenant,
                later.c.number.between(own.number + 1, end),
            )
            which = [own.number <= end, ~is_repeated]
            if shadow:
                which.append(own.shadow.is_not(None))
            if tenant is not None:
                which.append(own.tenant == self._tenant(tenant))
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
        """`value` as JSON, with ASCII escapes if the database's encoding lacks a character."""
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
        """Close the connections. They reopen if the store is used again."""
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


def _from_outcomes_decision(value: Any) -> Any:
    """A subquery for `value` in the decision that an outcome belongs to, or null if none.

    That is the latest decision with the outcome's id at the time of the outcome.
    """
    conditions = _outcome_matches_decision(), DECISIONS.c.time <= OUTCOMES.c.time
    latest = DECISIONS.c.time.desc(), DECISIONS.c.number.desc()
    return sa.select(value).where(*conditions).order_by(*latest).limit(1).scalar_subquery()


def _outcomes_for(row: Any, outcomes: Sequence[Any]) -> list[tuple[dict[str, Any], str | None]]:
    """A decision's outcomes, without those given for another state that had the same id."""
    fitting = (each for each in outcomes if each.state in (None, row.state))
    return [(msgspec.json.decode(each.labels), each.signal) for each in fitting]


def _has_no_decision() -> Any:
    return ~sa.exists().where(_outcome_matches_decision())


def _outcome_matches_decision() -> Any:
    return (DECISIONS.c.id == OUTCOMES.c.id) & (DECISIONS.c.tenant == OUTCOMES.c.tenant)


def _indexable(value: object) -> str:
    """An id or a subject as text that any database can index."""
    text = str(value).replace("\0", "\\0").encode(errors="backslashreplace")
    return text.decode() if len(text) <= _MAX_NAME_BYTES else sha256(text).hexdigest()


def _tombstone(kind: str, value: object, tenant: str | None) -> str:
    """A hash that identifies what was erased, without storing it."""
    owner = "" if tenant is None else f"\0{tenant}"
    return (
        "" if value is None else sha256(f"{kind} {_indexable(value)}{owner}".encode()).hexdigest()
    )


def _age_tombstone(tenant: str | None) -> str:
    return _BY_AGE if tenant is None else _tombstone(_BY_AGE, "", tenant)


def _tombstones(decision: Decision) -> list[str]:
    """The tombstone of each kind of erasure that could cover `decision`."""
    named = (
        _tombstone(kind, getattr(decision, kind), owner)
        for kind in ("id", "subject")
        for owner in (decision.tenant, _EVERY_TENANT)
    )
    return [_BY_AGE, _age_tombstone(decision.tenant), *named]


def _seconds(moment: date | float | str) -> float:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, date):
        return float(moment)
    when = (
        moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    )
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
