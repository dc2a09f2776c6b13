"""Decides where a training or evaluation job runs."""

import torch

from pointflow.config.experiments import Workers
from pointflow.config.project import Project
from pointflow.runtime.cluster import Share, Vigil, connect, default_workers, share_of
from pointflow.runtime.luggage import Luggage
from pointflow.runtime.process import keep_freed_memory
from pointflow.runtime.ray_session import local_ray
from pointflow.training.events import Job, Notify, Outcome
from pointflow.training.jobs import memory_advice, run_job
from pointflow.training.stopping import STOP
from pointflow.training.team import Team


def team_size(project: Project, workers: Workers, most: int) -> int:
    """`auto` is a worker for each GPU; or, with none, one for all the cores of each machine."""
    if workers != "auto":
        return workers
    if address := project.params.runtime.cluster:
        connect(address)
        return max(1, min(default_workers(project.params.runtime), most))
    return max(1, min(torch.cuda.device_count(), most))


def launch(
    project: Project, job: Job[Outcome], workers: int, notify: Notify, shrinks: bool = True
) -> Outcome:
    """If it `shrinks`, the job goes on with fewer workers when a cluster loses nodes."""
    runtime = project.params.runtime
    if address := runtime.cluster:
        connect(address)
        from pointflow.runtime.ray_team import RayTeam

        share = share_of(runtime, workers)
        if not runtime.wait:
            Vigil(share, 0).check(workers)  # before anything is uploaded
        with STOP.on_signals():
            team = RayTeam(runtime, workers, share, share.cpus, notify, shrinks)
            return team.run(Luggage.of(project, job), memory_advice(job))
    if workers == 1:  # Ray would only add its start-up time
        keep_freed_memory()
        with STOP.on_signals():
            return run_job(job, Team(), notify)
    gpus, threads = torch.cuda.device_count(), max(1, torch.get_num_threads() // workers)
    share = Share.of_machine(workers, gpus)
    with local_ray(cpus=workers, gpus=gpus) as folder, STOP.on_signals():
        from pointflow.runtime.ray_team import RayTeam

        team = RayTeam(runtime, workers, share, threads, notify, folder=folder)
        return team.run(job, memory_advice(job))
