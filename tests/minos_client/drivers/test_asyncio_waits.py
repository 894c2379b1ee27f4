import asyncio
import gc
import weakref

import pytest

from minos_client._drivers.asyncio_waits import TimeLimit


async def sleep_within(limit, seconds, ended=None):
    with TimeLimit(asyncio.current_task(), limit):
        await asyncio.sleep(seconds)
        return "slept"
    assert asyncio.current_task().cancelling() == 0
    if ended is not None:
        ended.append(limit)
    return "cut"


def test_limits_that_share_a_timer_each_end_at_their_own_time():
    async def main():
        ended = []
        cut = [sleep_within(limit, 60, ended) for limit in (0.6, 0.01, 0.3)]
        results = await asyncio.gather(sleep_within(60, 0.02), *cut, sleep_within(60, 0.7))
        return results, ended

    assert asyncio.run(main()) == (["slept", "cut", "cut", "cut", "slept"], [0.01, 0.3, 0.6])


def test_a_limit_that_was_left_in_time_cancels_nothing_later():
    async def main():
        other = asyncio.create_task(sleep_within(60, 0.5))
        await asyncio.sleep(0)
        await sleep_within(0.2, 0)
        return await other

    assert asyncio.run(main()) == "slept"


def test_a_cancellation_that_comes_with_the_limit_is_not_swallowed():
    async def main():
        task = asyncio.create_task(sleep_within(0, 60))
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_later(0, task.cancel)
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_a_loop_closed_under_its_task_is_not_kept_alive():
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = weakref.ref(loop.create_task(sleep_within(60, 60)))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    gc.collect()
    assert task() is None
