"""Writes the demo's world in a real raw format."""

from pointflow.config.datasets import GENERATORS
from pointflow.config.project import GENERATED_MARK, Project
from pointflow.stages.display import say
from pointflow.storage import whole_folder


def generate(project: Project, name: str) -> None:
    settings = project.params.find("generated", name)
    target = project.generated_folder(name)
    writer, things = GENERATORS[settings.format]
    with whole_folder(target) as folder:
        count = writer.load()(folder, settings)
        (folder / GENERATED_MARK).write_text("pointflow generated these files.\n")
    say(f"Generated {count:,} {things} in {target}")
