"""Drives flows on the calling thread."""

from collections.abc import Callable
from typing import Any, TypeVar

from minos_client._drivers.background import OnDone
from minos_client._drivers.base import Driver, attach, not_an_effect, queue_for
from minos_client._drivers.workers import THREADS, block_until, call_to_the_end
from minos_core import DecisionError, Effect, Flow, Invoke, ReplyReader, Send, Signal, Sleep, Wait

T = TypeVar("T")


class Cancelled(BaseException):
    """Ends a call whose batch was left."""


class BlockingDriver(Driver):
    def run(self, flow: Flow[T], stop: Signal | None = None) -> T | DecisionError:
        """Perform the flow's effects until it ends. Setting `stop` cancels it."""
        try:
            if self.closed.is_set and (disposed := self._interruption()):
                return disposed
            effect = next(flow)
            while True:
                try:
                    reply = self._perform(effect, stop)
                except BaseException as error:
                    effect = flow.throw(error)
                    if not isinstance(error, Exception):
                        raise
                else:
                    del effect  # the request's body is not needed while the reply is decoded
                    effect = flow.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            flow.close()

    def _perform(self, effect: Effect, stop: Signal | None) -> object:
        if stop is not None and stop.is_set:
            raise Cancelled
        if isinstance(effect, Send):
            return self._send(effect, stop)
        if isinstance(effect, Sleep):
            self._wait([self.closed], self._clock.real_delay(effect.seconds), stop)
            return self._interruption()
        if isinstance(effect, Wait):
            self._wait([self.closed, effect.signal], effect.timeout, stop)
            return self._interruption()
        if isinstance(effect, Invoke):
            return self._invoke(effect, stop)
        return not_an_effect(effect)

    def _wait(self, signals: list[Signal], timeout: float | None, stop: Signal | None) -> None:
        block_until(signals if stop is None else [*signals, stop], timeout)
        if stop is not None and stop.is_set:
            raise Cancelled

    def _send(self, send: Send, stop: Signal | None) -> object:
        reader, gate = ReplyReader(send), self._gate(send)
        if not gate.try_acquire() and (refusal := self.run(queue_for(gate, send, reader), stop)):
            return refusal
        detach = None if send.context is None else attach(send.context)
        try:
            if self.closed.is_set:
                return self._interruption()
            if stop is None:
                return self._transport.send(send, reader)
            return self._send_until(stop, send, reader)
        except Exception as error:
            return self._transport_failed(error)
        finally:
            gate.release()
            if detach is not None:
                detach()

    def _send_until(self, stop: Signal, send: Send, reader: ReplyReader) -> object:
        stop.subscribe(reader.abort)
        try:
            if getattr(self._transport, "_wakes_on_abort", False):
                return self._transport.send(send, reader)
            # An HTTP library's blocked read cannot be interrupted, but it can be left behind.
            job = THREADS.submit(self._transport.send, send, reader)
            self._wait([job.done], None, stop)
            return job.result()
        except DecisionError:
            if stop.is_set:
                raise Cancelled from None
            raise
        finally:
            stop.unsubscribe(reader.abort)

    def _invoke(self, invoke: Invoke, stop: Signal | None) -> object:
        detach = None if invoke.context is None else attach(invoke.context)
        try:
            if invoke.on_done is not None:
                done = self.background.track(invoke.on_done)
                self.background.workers.submit(_report, done, invoke.function, *invoke.args)
                return None
            if invoke.timeout is None:
                return call_to_the_end(invoke.function, *invoke.args)
            job = THREADS.submit(call_to_the_end, invoke.function, *invoke.args)
            self._wait([job.done], invoke.timeout, stop)
            return job.result()
        finally:
            if detach is not None:
                detach()


def _report(done: OnDone, function: Callable[..., Any], *args: Any) -> None:
    try:
        call_to_the_end(function, *args)
    except BaseException as error:
        done(error)
    else:
        done(None)
