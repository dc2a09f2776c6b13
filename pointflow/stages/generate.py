"""Writes the demo's world in a real raw format."""

from pointflow.config.project import GENERATED_MARK, Project
from pointflow.data.demo.meshes import write_meshes
from pointflow.data.demo.room_scans import write_rooms
from pointflow.stages.display import say
from pointflow.storage import whole_folder

_WRITERS = {"modelnet": (write_meshes, "meshes"), "s3dis": (write_rooms, "rooms")}


def generate(project: Project, name: str) -> None:
    settings = project.params.find("generated", name)
    target = project.generated_folder(name)
    write, things = _WRITERS[settings.format]
    with whole_folder(target) as folder:
        count = write(folder, settings)
        (folder / GENERATED_MARK).write_text("pointflow generated these files.\n")
    say(f"Generated {count:,} {things} in {target}")
