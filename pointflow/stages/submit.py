"""Labels a dataset's benchmark scans or images, and packs the files that its server takes."""

import io
import zipfile

import torch

from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.stages.display import say
from pointflow.storage import write_file
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import default_device


@torch.no_grad()
def submit(project: Project, name: str) -> None:
    saved = SavedModel.of(project, name)
    run, device = saved.card.runs[0], default_device()
    shards = Shards(project.shards / saved.experiment.dataset)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, text in saved.task(run).submission(saved.model(run).to(device), shards, device):
            archive.writestr(file, text)
            say(f"  {file}")
    if not archive.namelist():
        raise InputError(
            f"{shards.folder} has no benchmark scans or images. For ScanNet, add its scans_test "
            "folder. For COCO, add test2017 and its image_info file."
        )
    write_file(target := project.runs / name / "submission.zip", packed.getvalue())
    count = len(archive.namelist())
    say(f"Wrote {count} {'file' if count == 1 else 'files'} to {target}")
