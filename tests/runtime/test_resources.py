"""What a job asks of a cluster and of Slurm, and what it tells a node."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pointflow.config.runtime import Runtime
from pointflow.errors import InputError
from pointflow.runtime import parallel
from pointflow.runtime.briefing import Briefing
from pointflow.runtime.cluster import Share, default_workers, share_of
from pointflow.runtime.process import keep_to_allocation
from pointflow.runtime.ray_map import Needs, _apply
from tests.projects import write_params

CPUS = [{}, {"CPU": 8}, {"CPU": 6}]
GPUS = [{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 12, "GPU": 2}]


@pytest.mark.parametrize(
    ("nodes", "settings", "workers", "share"),
    [
        (CPUS, {}, 2, Share(6)),
        (CPUS, {"cpus_per_worker": 2}, 7, Share(2)),
        (GPUS, {}, 6, Share(6, 1)),
        (GPUS, {"gpus_per_worker": 0.5}, 12, Share(3, 0.5)),
        (GPUS, {"gpus_per_worker": 0}, 3, Share(12)),
    ],
)
def test_auto_fills_the_cluster(monkeypatch, nodes, settings, workers, share):
    listed = [{"Alive": True, "Resources": each} for each in nodes]
    listed.append({"Alive": False, "Resources": {"CPU": 64, "GPU": 8}})
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(nodes=lambda: listed))
    runtime = Runtime(**settings)
    assert (default_workers(runtime), share_of(runtime, workers)) == (workers, share)


@pytest.mark.parametrize(
    ("free", "gpus", "waits"),
    [({"GPU": 1}, None, True), ({"CPU": 4}, None, False), ({"CPU": 4}, 0, True)],
)
def test_a_map_says_that_the_cluster_is_busy(monkeypatch, capsys, tmp_path, free, gpus, waits):
    listed = [{"Alive": True, "Resources": {"CPU": 4, "GPU": 1}}]
    ray = SimpleNamespace(nodes=lambda: listed, available_resources=lambda: free)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(parallel, "connect", lambda address: None)
    monkeypatch.setattr(parallel, "map_on_cluster", lambda *arguments: [])
    project = write_params(tmp_path, runtime={"address": "auto"})
    list(parallel.parallel_map(project, abs, [1], [1], "auto", Needs(list), gpus))
    assert ("Waiting for other jobs" in capsys.readouterr().err) == waits


def test_a_task_takes_the_statistics_that_ray_sends_it():
    task = _apply(list, "ab")
    assert [task.send(None), task.send("statistics")] == ["a", "b"]


def test_copies_of_a_project_that_share_a_folder_share_its_locks(tmp_path):
    def locks(copy, storage):
        (tmp_path / copy).mkdir()
        return write_params(tmp_path / copy, runtime={"storage": storage}).locks

    assert locks("a", str(tmp_path / "shared")) == locks("b", str(tmp_path / "shared"))
    assert locks("c", "s3://bucket").is_relative_to(tmp_path / "c")


@pytest.mark.parametrize(
    ("given", "threads", "gpus"),
    [
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4"}, "4", ""),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_JOB_GPUS": "2,3"}, "8", "2,3"),
        (
            {"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": "2"},
            "2",
            "0,1",
        ),
    ],
)
def test_a_slurm_job_keeps_to_its_own_cpus_and_gpus(monkeypatch, given, threads, gpus):
    monkeypatch.setattr(os, "environ", variables := {"SLURM_JOB_ID": "7", **given})
    keep_to_allocation()
    assert (variables["OMP_NUM_THREADS"], variables["CUDA_VISIBLE_DEVICES"]) == (threads, gpus)


def test_a_node_with_other_versions_is_refused(monkeypatch):
    monkeypatch.setattr("pointflow.runtime.briefing.node_address", lambda: "10.0.0.2")
    briefing = Briefing.of(Runtime(), [])
    other = replace(briefing, versions=briefing.versions | {"torch": "1.0"})
    with pytest.raises(InputError, match=r"10.0.0.2 has torch 2\..*, and this machine has 1\.0"):
        other.follow()


@pytest.mark.parametrize(
    "settings",
    [
        {"address": "ray://user:hunter2@head:10001"},
        {"storage": "gs://user:hunter2@bucket"},
        {"storage": "s3:/user:hunter2@bucket"},
        {"storage": "s3://user:hunter2@bucket?scheme=htp"},
        {"storage": "s3://bucket?secret_key=hunter2"},
    ],
)
def test_a_wrong_address_or_storage_is_refused_without_being_quoted(settings):
    with pytest.raises(InputError, match=r"runtime\.(address|storage): ") as refusal:
        Runtime.parse(settings, "runtime")
    assert "hunter2" not in str(refusal.value)
