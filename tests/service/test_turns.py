"""How keys share the memory budget and the threads."""

import asyncio
from functools import partial

import pytest

from tuckerbox_service.board import Page
from tuckerbox_service.budget import MOST_WAITING, Pool
from tuckerbox_service.threads import Threads
from tuckerbox_store.errors import Overloaded

SIZE = 6400


async def claims(pool, *asked):
    """A task for each key and size, once all that can be served have been."""
    gone = asyncio.get_running_loop().create_future()
    tasks = [asyncio.create_task(pool.wait_for(key, size, gone)) for key, size in asked]
    await asyncio.sleep(0)
    return tasks


@pytest.mark.parametrize("size", [50, 500, 2000])
def test_one_key_can_fill_neither_the_pool_nor_the_queue(size):
    async def crowd():
        pool = Pool(SIZE, 60, Page())
        await claims(pool, *[("greedy", size)] * MOST_WAITING)
        assert pool.waiting
        [other] = await claims(pool, ("other", min(size, SIZE // 4)))
        assert other.done()
        other.result()
        assert pool.held <= SIZE

    asyncio.run(crowd())


def test_keys_take_turns_and_each_has_its_own_limit_of_waiting_requests():
    async def crowd():
        pool, whole = Pool(SIZE, 60, Page()), SIZE * 3 // 4
        greedy = await claims(pool, *[("greedy", whole)] * (MOST_WAITING + 2))
        with pytest.raises(Overloaded):
            await greedy.pop()
        [other] = await claims(pool, ("other", whole))
        for served in greedy[1], other:
            pool.release("greedy", whole)
            await asyncio.wait_for(served, 30)
        assert not greedy[2].done()
        pool.release("other", whole)
        await asyncio.wait_for(greedy[2], 30)

    asyncio.run(crowd())


def test_a_keys_backlog_does_not_keep_another_from_the_threads():
    async def crowd():
        threads, order = Threads(1), []
        await asyncio.gather(*(threads.run(key, partial(order.append, key)) for key in "aaaab"))
        return "".join(order)

    assert asyncio.run(crowd()) == "abaaa"
