"""Decides where a training or evaluation job runs."""

import torch

from pointflow.config.experiments import Workers
from pointflow.config.project import Project
from pointflow.runtime.process import keep_freed_memory
from pointflow.runtime.ray_session import local_ray
from pointflow.training.events import Job, Notify, Outcome
from pointflow.training.team import Team


def team_size(project: Project, workers: Workers, most: int) -> int:
    """`auto` is a worker for each GPU, or one for all the CPU's cores."""
    return max(1, min(torch.cuda.device_count(), most)) if workers == "auto" else workers


def launch(project: Project, job: Job[Outcome], workers: int, notify: Notify) -> Outcome:
    if workers == 1:  # Ray would only add its start-up time
        keep_freed_memory()
        return job(Team(), notify)
    gpus = torch.cuda.device_count()
    with local_ray(cpus=workers, gpus=gpus) as folder:
        from pointflow.runtime.ray_train import run_on_workers

        return run_on_workers(job, workers, gpus, folder, notify)
