"""Runs whole batches in simulated time: the real window, pacer and pipeline, with no socket."""

import heapq
import json
import random
from collections import Counter
from functools import cache, partial
from itertools import count

from benchmarks.workload import REPLY, Ticket, pipeline
from minos_client._batches.window import Window
from minos_core import (
    Clock,
    DecisionError,
    DecisionTimeoutError,
    HttpResponse,
    Invoke,
    Send,
    Sleep,
    Spawn,
    Task,
    Wait,
)


class World(Clock):
    """A clock, and a driver that moves it. `answer(state, now, url)` gives a server's verdict."""

    def __init__(self, answer):
        self.answer = answer
        self.time = 0.0
        self.sent = []  # (time, state, status)
        self.in_flight = self.most_in_flight = 0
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

    def start(self, flow):
        task = Task()
        task.cancelled.subscribe(lambda: self.later(0, lambda: (flow.close(), task.finish())))
        self.later(0, partial(self._step, flow, task))
        return task

    def pipeline(self, **settings):
        return pipeline(clock=self, random=random.Random(1).random, **settings)

    def batch(self, states, concurrency=None, patience=60.0, read_ahead=None, **settings):
        window = Window(self.pipeline(**settings), concurrency, patience, read_ahead)
        states = map(str, range(states)) if isinstance(states, int) else states
        return Batch(self, window, iter(states))

    @property
    def refused(self):
        return sum(status != 200 for _, _, status in self.sent) / len(self.sent)

    @property
    def attempts(self):
        return Counter(state for _, state, _ in self.sent)

    def _step(self, flow, task, reply=None):
        if task.done.is_set:
            return
        try:
            effect = flow.send(reply)
        except StopIteration as done:
            task.finish(done.value)
            return
        resume = partial(self._step, flow, task)
        if isinstance(effect, Send):
            self._send(effect, resume)
        elif isinstance(effect, Sleep):
            self.later(effect.seconds, resume)
        elif isinstance(effect, Invoke):
            self.later(0, partial(resume, effect.function(*effect.args)))
        elif isinstance(effect, Spawn):
            self.later(0, partial(resume, self.start(effect.flow)))
        else:
            once = cache(resume)
            effect.signal.subscribe(partial(self.later, 0, once))
            if effect.timeout is not None:
                self.later(effect.timeout, once)

    def _send(self, send, resume):
        state = json.loads(send.body)["state"]
        verdict = self.answer(state, self.time, send.url)
        self.sent.append((self.time, state, verdict.status))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)

        def arrive():
            self.in_flight -= 1
            body = REPLY.body if verdict.status == 200 else b"{}"
            reply = HttpResponse(verdict.status, verdict.headers, body)
            resume(reply if verdict.seconds <= send.timeout else DecisionTimeoutError("too slow"))

        self.later(min(verdict.seconds, send.timeout), arrive)


class Batch:
    def __init__(self, world, window, states):
        self.outcomes, self.ended_at, self.raised = [], None, None
        world.start(self._consume(world, window, states))

    @property
    def lost(self):
        return [n for n, outcome in enumerate(self.outcomes) if isinstance(outcome, DecisionError)]

    def _consume(self, world, window, states):
        while True:
            changed = window.watch()
            if window.wants_input:
                if (state := next(states, None)) is None:
                    window.end_input()
                else:
                    task, row = (
                        world.start(window.pacer.pipeline.evaluate(Ticket, state)),
                        window.add(),
                    )
                    task.done.subscribe(
                        lambda task=task, row=row: window.finish(row, task.result())
                    )
            if row := window.pop_ready():
                self.outcomes.append(row.outcome)
                continue
            try:
                if window.is_over():
                    break
            except DecisionError as error:
                self.raised = error
                break
            if not window.wants_input:
                yield Wait(changed)
        self.ended_at = world.time
