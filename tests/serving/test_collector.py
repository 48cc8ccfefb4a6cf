import asyncio
from unittest import mock

import pytest

from proxy.serving import collector


@pytest.mark.parametrize(
    ("middle_collections", "blocks", "delay", "collects"),
    [(10, 1000, 600, True), (9, 1000, 600, False), (10, 10**7, 600, False), (10, 10**7, 0, True)],
    ids=["due", "not due", "large requests are open", "overdue"],
)
def test_a_full_collection_waits_for_a_small_heap(
    monkeypatch, middle_collections, blocks, delay, collects
):
    stand_in = mock.Mock(get_count=lambda: (0, 0, middle_collections))
    monkeypatch.setattr(collector, "gc", stand_in)
    monkeypatch.setattr(collector, "sys", mock.Mock(getallocatedblocks=lambda: blocks))
    monkeypatch.setattr(collector, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(collector, "_LONGEST_DELAY_SECONDS", delay)

    async def run_for_some_turns():
        collecting = asyncio.create_task(collector.collect_garbage())
        for _ in range(10):
            await asyncio.sleep(0)
        collecting.cancel()

    asyncio.run(run_for_some_turns())
    assert stand_in.collect.called is collects
