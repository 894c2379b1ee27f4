"""Drives flows on the calling thread."""

from typing import TypeVar

from minos_client._drivers.background import OnDone
from minos_client._drivers.base import (
    Children,
    Driver,
    attach,
    cancel_all,
    not_an_effect,
    wait_for_connection,
)
from minos_client._transport.origin import origin_of
from minos_client._transport.protocols import Transport
from minos_client._waiting.workers import THREADS, block_until, call_blocking
from minos_core import (
    DecisionError,
    Flow,
    Invoke,
    ReplyReader,
    Send,
    Signal,
    Sleep,
    Spawn,
    Task,
    Wait,
)

T = TypeVar("T")


class Cancelled(BaseException):
    """Ends a flow whose task was cancelled."""


class BlockingDriver(Driver[Transport]):
    def run(self, flow: Flow[T], stop: Signal | None = None) -> T | DecisionError:
        """Perform the flow's effects until it ends. Setting `stop` cancels it."""
        children: Children = {}
        try:
            if self.closed.is_set and (disposed := self._interruption()):
                return disposed
            effect = next(flow)
            while True:
                try:
                    if stop is not None and stop.is_set:
                        raise Cancelled
                    if isinstance(effect, Send):
                        reply = self._send(effect, stop)
                    else:
                        reply = self._perform(effect, stop, children)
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
            for task in cancel_all(children) if children else ():
                block_until([task.done], None)

    def start(self, flow: Flow[T], task: Task[T]) -> None:
        def work() -> None:
            try:
                result = self.run(flow, task.cancelled)
            except BaseException as error:
                task.finish(error=error)
            else:
                task.finish(result)

        try:
            THREADS.submit(work)
        except RuntimeError as error:  # the system has no thread to give
            flow.close()
            task.finish(error=error)

    def _perform(
        self, effect: Sleep | Wait | Invoke | Spawn, stop: Signal | None, children: Children
    ) -> object:
        if isinstance(effect, Sleep):
            self._wait([self.closed], self._clock.real_delay(effect.seconds), stop)
            return self._interruption()
        if isinstance(effect, Wait):
            self._wait([self.closed, effect.signal], effect.timeout, stop)
            return self._interruption()
        if isinstance(effect, Invoke):
            return self._invoke(effect, stop)
        if isinstance(effect, Spawn):
            return self._spawn(effect, children)
        return not_an_effect(effect)

    def _wait(self, signals: list[Signal], timeout: float | None, stop: Signal | None) -> None:
        block_until(signals if stop is None else [*signals, stop], timeout)
        if stop is not None and stop.is_set:
            raise Cancelled

    def _send(self, send: Send, stop: Signal | None) -> object:
        reader = ReplyReader(send)
        limit = self._connection_limits.get(origin_of(send.url)) or self._new_connection_limit(send)
        detach = None
        try:
            try:
                if not limit.try_acquire(reader) and (
                    rejection := self.run(wait_for_connection(limit, send, reader), stop)
                ):
                    return rejection
                detach = None if send.context is None else attach(send.context)
                if self.closed.is_set:
                    return self._interruption()
                if stop is None:
                    return self._transport.send(send, reader)
                return self._send_until(stop, send, reader)
            finally:
                limit.release(reader)
                if detach is not None:
                    detach()
        except KeyboardInterrupt:  # it may have come during the release
            limit.release(reader)
            raise
        except Exception as error:
            return self._transport_failed(error)

    def _send_until(self, stop: Signal, send: Send, reader: ReplyReader) -> object:
        stop.subscribe(reader.abort)
        try:
            if self._keeps_time:
                return self._transport.send(send, reader)
            # An HTTP library's blocked read cannot be interrupted, so run it on another thread
            # that can be abandoned.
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
            if invoke.on_done is None:
                return self._call(invoke, stop)
            job = self.background.workers.submit(
                self._report, invoke, self.background.track(invoke)
            )
            if grace := self.background.grace(invoke):
                self._wait([job.done], grace, stop)
            return None
        finally:
            if detach is not None:
                detach()

    def _call(self, invoke: Invoke, stop: Signal | None) -> object:
        if invoke.timeout is None and stop is None:
            return call_blocking(invoke.function, *invoke.args)
        job = THREADS.submit(call_blocking, invoke.function, *invoke.args)
        self._wait([job.done], invoke.timeout, stop)
        return job.result()

    def _report(self, invoke: Invoke, done: OnDone) -> None:
        try:
            self._call(invoke, None)
        except BaseException as error:
            done(error)
        else:
            done(None)
