"""Writes the demo's world in a real raw format."""

from pointflow.config.project import GENERATED_MARK, Project
from pointflow.data.demo.meshes import write_meshes
from pointflow.stages.display import say
from pointflow.storage import whole_folder


def generate(project: Project, name: str) -> None:
    settings = project.params.find("generated", name)
    target = project.generated_folder(name)
    with whole_folder(target) as folder:
        count = write_meshes(folder, settings)
        (folder / GENERATED_MARK).write_text("pointflow generated these files.\n")
    say(f"Generated {count:,} meshes in {target}")
