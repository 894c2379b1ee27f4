"""Drives flows by hand: no socket, no thread and no real sleep."""

import json

from minos_core import Invoke, Pipeline, Send, Sleep, TypeSafe
from minos_core.testing import FakeClock
from tests.support.tickets import KEY, TEXT, Ticket, reply


def pipeline(provider=None, **options):
    options.setdefault("clock", FakeClock())
    return Pipeline(provider or TypeSafe(api_key=KEY, env={}), **options)


def drive(flow, *replies, clock=None):
    """Answer each `Send` with the next reply. Gives the outcome and every effect."""
    effects, pending = [], list(replies)
    try:
        effect = next(flow)
        while True:
            effects.append(effect)
            answer = None
            if isinstance(effect, Send):
                assert pending, "more requests were sent than expected"
                answer = pending.pop(0)
            elif isinstance(effect, Sleep):
                if clock is not None:
                    clock.advance(effect.seconds)
            else:
                assert isinstance(effect, Invoke), f"nothing would ever end {effect}"
                try:
                    answer = effect.function(*effect.args)
                except Exception as error:
                    if effect.on_done is None:
                        effect = flow.throw(error)
                        continue
                    effect.on_done(error)
                else:
                    if effect.on_done is not None:
                        effect.on_done(None)
            effect = flow.send(answer)
    except StopIteration as done:
        return done.value, effects


def call(pipe, *replies, questions=Ticket, state=TEXT, **options):
    return drive(pipe.evaluate(questions, state, **options), *replies, clock=pipe.clock)


def finish(flow, answer=None):
    """Give a flow its last answer."""
    try:
        effect = flow.send(answer)
    except StopIteration as done:
        return done.value
    raise AssertionError(f"the flow went on with {effect}")


def read(body, questions=Ticket, provider=None, **more):
    """What one reply comes to."""
    return call(pipeline(provider, stages=[]), reply(body, **more), questions=questions)[0]


def request_of(provider=None, questions=Ticket, state=TEXT, **options):
    return next(pipeline(provider).evaluate(questions, state, **options))


def json_sent(*args, **options):
    return json.loads(request_of(*args, **options).body)
