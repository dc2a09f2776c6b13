"""The job that tests each seed of a saved model."""

from dataclasses import dataclass

from pointflow.data.shards import Shards
from pointflow.records import Run
from pointflow.tasks.task import Tally
from pointflow.training.events import Notify, Progress
from pointflow.training.model_folder import SavedModel
from pointflow.training.scoring import score
from pointflow.training.team import Team


@dataclass(frozen=True)
class EvaluationJob:
    saved: SavedModel
    shards: Shards

    def __call__(self, team: Team, notify: Notify) -> list[Tally]:
        return [self._test(run, team, notify) for run in self.saved.card.runs]

    def _test(self, run: Run, team: Team, notify: Notify) -> Tally:
        def on_batch(done: int, total: int) -> None:
            notify(Progress(run.seed, done, total))

        task, model = self.saved.task(run), self.saved.model(run).to(team.device)
        samples = task.test_samples(self.shards)
        return score(task, model, self.shards, samples, team, testing=True, on_batch=on_batch)
