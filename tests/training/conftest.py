"""One pair of worker processes for all tests, since starting them takes longer than the tests."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from pointflow.training.team import Team


def work(rank, meeting, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, timedelta(seconds=300), world_size=2, rank=rank)
    try:
        return function(Team(rank, 2, torch.device("cpu")), *arguments)
    finally:
        dist.destroy_process_group()


@pytest.fixture(scope="session")
def on_two_workers(tmp_path_factory):
    """Calls `function(team, *arguments)` on both, and returns their results."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:

        def call(function, *arguments):
            meeting = (tmp_path_factory.mktemp("meeting") / "file").as_uri()
            calls = [processes.submit(work, rank, meeting, function, arguments) for rank in (0, 1)]
            return [each.result() for each in calls]

        yield call
