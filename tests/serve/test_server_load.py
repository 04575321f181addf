"""A short form of evaluation/serving.py."""

import asyncio
import gc

import pytest

import omni_nb as omni
from evaluation import serving
from omni_nb.journal.store import Journal
from tests.support.served import echo
from tests.support.waiting import until


def test_no_stream_of_many_at_once_is_lost_or_mixed(tmp_path):
    async def load():
        async with serving.bench(tmp_path) as on:
            return (
                await serving.at_once(on, on.streamed, streams=200, count=3),
                await serving.at_once(on, on.in_session, streams=20, count=3),
                await serving.one_after_another(on, 20),
            )

    assert asyncio.run(load()) == (200, 20, 20)


def test_nothing_of_a_request_stays_in_memory(serve):
    def alive():
        gc.collect()
        return sum(type(each) in (omni.Agent, omni.Run, Journal) for each in gc.get_objects())

    server = serve(echo())
    before = alive()
    for _ in range(5):
        server.ask("Whole")
        list(server.ask("Streamed", stream=True))
        server.ask("Abandoned " * 100, stream=True).close()
    until(lambda: alive() <= before, seconds=60)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_whole_target_is_met():
    assert asyncio.run(serving.measure(streams=200, count=100, requests=10_000))
