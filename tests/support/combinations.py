"""Draws a job from a seed: its stages, the form of each, and the providers' faults."""

import json
import math
import random
from dataclasses import dataclass, field

from benchmarks.servers import Bucket, Unlimited, Verdict
from minos_core import (
    Adaptive,
    Budget,
    Cache,
    CircuitBreaker,
    ConcurrencyLimit,
    Escalate,
    Fallback,
    Hedge,
    Logging,
    QuestionSet,
    RateLimit,
    Record,
    Retries,
    Rounds,
    Shadow,
    SplitLong,
    SystemOne,
    Telemetry,
    TokenBucket,
    choice,
    noul,
    tags,
)
from minos_core.authoring import wraps_stage
from tests.support.packs import row_for, rows_in
from tests.support.simulation import World

QUESTIONS = QuestionSet({"number": noul("Which row is this?")})
WITH_A_LARGE_CHOICE = QuestionSet({**QUESTIONS, "digit": choice("Its last?", list("0123456789"))})
WITH_TAGS = QuestionSet({**QUESTIONS, "marks": tags("Which?", list("abcdefg"))})
COST = 0.01  # of a request
HANG = 200  # as a status: a reply that never comes
TIMEOUT = 3.0


def subclassed(stage):
    """`stage`, now of a subclass that only calls `super()`."""
    base = type(stage)

    def call(self, request, inner):
        return (yield from base.__call__(self, request, inner))

    stage.__class__ = type(f"Sub{base.__name__}", (base,), {"__call__": call, "__slots__": ()})
    return stage


def wrapped(stage):
    @wraps_stage(stage)
    def wrapper(request, inner):
        return (yield from stage(request, inner))

    return wrapper


def answer_to(row):
    """A probability that names its row. Every third is unsure enough to be escalated."""
    return (0.55 if row % 3 == 0 else 0.9) + row / 100_000


@dataclass
class Host:
    """A provider that may have a hidden limit, an outage, and rows that it always fails."""

    server: Unlimited
    outage: tuple
    outage_status: int
    bad_rows: set
    bad_status: int
    has_answered: bool = False  # before its outage

    @classmethod
    def draw(cls, draw, rows):
        seed, start = draw.randrange(1000), draw.uniform(0.5, 4)
        block = draw.randrange(rows)
        return cls(
            draw.choice([Unlimited(seed=seed), Bucket(draw.choice([15, 40]), seed=seed)]),
            draw.choice(
                [(0, 0), (0, 0), (start, start + draw.uniform(0.2, 25)), (start, math.inf)]
            ),
            draw.choice([429, 500, 503, HANG]),
            set(draw.choice([[], draw.sample(range(rows), 3), range(block, block + 12)])),
            draw.choice([422, 500, 500, 503, HANG]),
        )

    def would_answer(self, row):
        """A provider that has never answered is waited for only briefly."""
        is_lasting = self.outage[1] == math.inf or (self.outage[1] > 0 and not self.has_answered)
        return row not in self.bad_rows and not is_lasting

    def handle(self, rows, now):
        if self.outage[0] <= now < self.outage[1]:
            status = self.outage_status
        elif self.bad_rows.intersection(rows):
            status = self.bad_status
        else:
            verdict = self.server.handle(now)
            self.has_answered |= verdict.status == 200 and now < self.outage[0]
            return verdict
        return Verdict(status, math.inf if status == HANG else 0.01)


@dataclass
class Job:
    seed: int
    pack: int | None = None
    forms: tuple = (lambda stage: stage,)  # each stage takes one of these
    stages: dict = field(default_factory=dict)
    records: list = field(default_factory=list)
    bill: float = 0.0
    attempts: list = field(default_factory=list)

    def __post_init__(self):
        draw = random.Random(self.seed)
        self.rows = [
            draw.randrange(n + 1) if draw.random() < 0.1 else n
            for n in range(draw.choice([5, 60, 120]))
        ]
        names = ("first", "spare", "strong", "shadow")
        self.hosts = {name: Host.draw(draw, len(self.rows)) for name in names}
        self.world = World(self._verdict, self._body)
        self.limiter = draw.choice([TokenBucket(30), ConcurrencyLimit(5), Adaptive()])
        self.shadow = Shadow(provider("shadow"), max_per_day=999) if draw.random() < 0.5 else None
        everything = {
            "telemetry": Telemetry(),
            "logging": Logging(),
            "record": Record(self, shadow=self.shadow),
            "own": tag,
            "escalate": Escalate(provider("strong"), 0.7),
            "fallback": Fallback(provider("spare")),
            "cache": Cache(),
            "retries": Retries(draw.choice([1, 2, 3])),
            "breaker": CircuitBreaker(),
            "hedge": Hedge(after=0.25),
            "budget": Budget(draw.choice([math.inf, 100, 0.3, 0.3])),
            "limiter": RateLimit(self.limiter),
        }
        self.stages = {
            k: v for k, v in everything.items() if k == "retries" or draw.random() < 0.45
        }
        self.options = {
            "concurrency": draw.choice([None, None, 1, 4]),
            "deadline": draw.choice([None] * 7 + [2.0]),
            "pack": self.pack,
        }

    def write(self, decisions):
        self.records += decisions

    def run(self, extra=None):
        """`extra` is rounds, tags, or long, which has tags too."""
        states, questions = self._states(), WITH_TAGS if extra else QUESTIONS
        if extra == "rounds":
            self.stages, questions = {"rounds": Rounds(), **self.stages}, WITH_A_LARGE_CHOICE
        if extra == "long":
            self.stages = {"long": SplitLong("any", words=2), **self.stages}
            states = (f"row {row}\n\nrow 0{row}" if row % 4 else f"row {row}" for row in self.rows)
        batch = self.world.batch(
            states, questions=questions, pipeline=self._pipeline(), **self.options
        )
        self.world.run(until=100_000)
        return batch

    def rank(self):
        options = {name: self.options[name] for name in ("deadline", "pack")}
        flow = self._pipeline().rank("?", self._states(), question=QUESTIONS["number"], **options)
        task = self.world.start(flow)
        self.world.run(until=100_000)
        return task.result()

    def _states(self):
        return (f"row {row}" for row in self.rows)

    def _pipeline(self):
        pick = random.Random(self.seed).choice
        stages = [each if each is tag else pick(self.forms)(each) for each in self.stages.values()]
        stages.insert(0, lambda request, inner: inner(request.watched_by(self.attempts.append)))
        return self.world.pipeline(provider=provider("first"), stages=stages, timeout=TIMEOUT)

    def _verdict(self, state, now, url):
        verdict = self.hosts[url.split("/")[2]].handle(list(map(row_of, rows_in(state))), now)
        self.bill += COST if verdict.status == 200 and verdict.seconds < math.inf else 0
        return verdict

    def _body(self, sent, url):
        answers = {
            name: answer(question, row_of(row_for(question, sent["state"])))
            for name, question in sent["questions"].items()
        }
        return json.dumps({"answers": answers, "usage": {"cost": COST}}).encode()


def answer(question, row):
    if question["type"] == "noul":
        return {"type": "noul", "noul": answer_to(row)}
    pick = str(row % 10) if str(row % 10) in question["criteria"] else min(question["criteria"])
    return {"type": "choice", "choice": pick, "confidence": 1.0}


def row_of(state):
    return int(state[4:]) if state.startswith("row ") else -1


def provider(name):
    return SystemOne(
        base_url=f"http://{name}",
        capabilities={"max_options": 5, "max_questions": None if name == "first" else 6},
    )


def tag(request, inner):
    return (yield from inner(request.replace(context={**request.context, "tagged": True})))
