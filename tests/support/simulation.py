"""Runs whole batches in simulated time: the real batch loop and pipeline, with no socket."""

import heapq
import json
import random
from collections import Counter
from functools import cache, partial
from itertools import count

from benchmarks.workload import REPLY, Ticket, pipeline
from minos_core import (
    Clock,
    DecisionError,
    DecisionTimeoutError,
    HttpResponse,
    Invoke,
    Send,
    Signal,
    Sleep,
    Spawn,
    Task,
    Wait,
    authoring,
)


class World(Clock):
    """A clock, and a driver that moves it. `answer(state, now, url)` gives a server's verdict."""

    error_body = b"{}"
    interruption = None  # what each wait gives; an error stands for a client that has closed

    def __init__(self, answer, body_for=lambda sent, url: REPLY.body):
        self.answer = answer
        self.body_for = body_for  # of a 200
        self.time = 0.0
        self.sent = []  # (time, state, status)
        self.in_flight = self.most_in_flight = 0
        self.tasks = {}  # those that are running, each with its children
        self._due, self._order = [], count()

    @classmethod
    def of(cls, server):
        return cls(lambda state, now, url: server.handle(now))

    def now(self):
        return self.time

    def wall(self):
        return 1_800_000_000 + self.time

    def later(self, seconds, function):
        heapq.heappush(self._due, (self.time + seconds, next(self._order), function))

    @property
    def is_busy(self):
        return bool(self._due)

    def run(self, until=None):
        while self._due and (until is None or self._due[0][0] <= until):
            at, _, function = heapq.heappop(self._due)
            self.time = max(self.time, at)
            function()
        self.time = self.time if until is None else until

    def start(self, flow, task=None):
        task = task or Task()
        self.tasks[task] = []
        task.cancelled.subscribe(lambda: self.later(0, partial(self._end, flow, task)))
        self.later(0, partial(self._step, flow, task))
        return task

    def _end(self, flow, task, result=None):
        """As in a real driver, a flow's children end before it does."""
        if task in self.tasks:
            flow.close()
            for child_flow, child in reversed(self.tasks.pop(task)):
                child.cancel()
                self._end(child_flow, child)
            is_cancelled = task.cancelled.is_set and result is None
            task.finish(result, GeneratorExit() if is_cancelled else None)

    def pipeline(self, **settings):
        return pipeline(clock=self, random=random.Random(1).random, **settings)

    def batch(self, states, concurrency=None, questions=Ticket, **settings):
        names = ("patience", "read_ahead", "stop_on_outage", "deadline", "pack")
        options = {name: settings.pop(name) for name in names if name in settings}
        pipe = settings.pop("pipeline", None) or self.pipeline(**settings)
        states = map(str, range(states)) if isinstance(states, int) else states
        return Batch(
            self, authoring.Batch(pipe, questions, iter(states), self.start, concurrency, **options)
        )

    @property
    def throttled(self):
        return sum(status != 200 for _, _, status in self.sent) / len(self.sent)

    @property
    def attempts(self):
        return Counter(state for _, state, _ in self.sent)

    def _step(self, flow, task, reply=None, error=None):
        if task.done.is_set:
            return
        try:
            effect = flow.send(reply) if error is None else flow.throw(error)
        except StopIteration as done:
            self._end(flow, task, done.value)
            return
        resume = partial(self._step, flow, task)
        if isinstance(effect, Send):
            self._send(effect, resume)
        elif isinstance(effect, Sleep):
            self.later(effect.seconds, lambda: resume(self.interruption))
        elif isinstance(effect, Invoke):
            try:
                result = effect.function(*effect.args)
            except Exception as error:
                if effect.on_done is None:
                    self.later(0, partial(resume, error=error))
                else:
                    effect.report(error)
                    self.later(0, resume)
            else:
                effect.report(None)
                self.later(0, partial(resume, result))
        elif isinstance(effect, Spawn):
            child = self.start(effect.flow, Task(effect.detached))
            if not effect.detached:
                self.tasks[task].append((effect.flow, child))
            self.later(0, partial(resume, child))
        else:
            once = cache(lambda: resume(self.interruption))
            effect.signal.subscribe(partial(self.later, 0, once))
            if effect.timeout is not None:
                self.later(effect.timeout, once)

    def _send(self, send, resume):
        sent = json.loads(send.body)
        state = sent["state"]
        verdict = self.answer(state, self.time, send.url)
        body = self.body_for(sent, send.url) if verdict.status == 200 else self.error_body
        self.sent.append((self.time, state, verdict.status))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)

        def arrive():
            self.in_flight -= 1
            reply = HttpResponse(verdict.status, verdict.headers, body)
            resume(reply if verdict.seconds <= send.timeout else DecisionTimeoutError("too slow"))

        self.later(min(verdict.seconds, send.timeout), arrive)


class Batch:
    def __init__(self, world, batch):
        self.outcomes, self.ended_at, self.raised = [], None, None
        world.start(self._consume(world, batch))

    @property
    def lost(self):
        return [n for n, outcome in enumerate(self.outcomes) if isinstance(outcome, DecisionError)]

    def _consume(self, world, batch):
        try:
            while (step := batch.advance()) is not None:
                if isinstance(step, Signal):
                    yield Wait(step)
                else:
                    self.outcomes.append(step)
        except DecisionError as error:
            self.raised = error
        finally:
            batch.stop()
        self.ended_at = world.time
