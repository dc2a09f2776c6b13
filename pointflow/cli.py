"""The command line. Heavy imports wait for a command, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pointflow.errors import InputError
from pointflow.runtime.process import keep_to_allocation, spin_briefly
from pointflow.storage import without_credentials

if TYPE_CHECKING:
    from pointflow.config.project import Project

app = typer.Typer(
    help="Deep learning on 3D data. `dvc repro` runs the stages below, as params.yaml describes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Key = Annotated[str, typer.Argument(help="Its name in params.yaml.")]


@app.command()
def init(
    folder: Path,
    preset: Annotated[str | None, typer.Option(help="A paper's recipe, e.g. modelnet40.")] = None,
    data: Annotated[Path | None, typer.Option(help="A folder of your own labelled files.")] = None,
    format: Annotated[str | None, typer.Option(help="Its layout, e.g. scans or shapes.")] = None,
    label: Annotated[str | None, typer.Option(help="The scans' field of class codes.")] = None,
    unit: Annotated[str | None, typer.Option(help="Theirs: m, cm, mm, ft or us_ft.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other key of the dataset, e.g. up=y."),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0.1, help="How long training should take.")
    ] = None,
) -> None:
    """Make a new project: for your own data, from a preset, or the demo."""
    from pointflow.stages.init import init

    given = {"format": format, "label": label, "unit": unit}
    init(folder, preset, data, given, settings or [], minutes)


@app.command()
def plan() -> None:
    """Check params.yaml, and write each stage's plan."""
    from pointflow.stages.plan import plan

    plan(_project())


@app.command()
def generate(data: Key) -> None:
    """Write the demo's raw files."""
    from pointflow.stages.generate import generate

    generate(_project(), data)


@app.command()
def ingest(dataset: Key) -> None:
    """Turn a dataset's raw files into Arrow shards."""
    from pointflow.stages.ingest import ingest

    ingest(_project(), dataset)


@app.command()
def train(experiment: Key) -> None:
    """Train an experiment, resuming it if it was interrupted."""
    from pointflow.stages.train import train

    train(_project(), experiment)


@app.command()
def evaluate(experiment: Key) -> None:
    """Score a trained experiment on its test split."""
    from pointflow.stages.evaluate import evaluate

    evaluate(_project(), experiment)


@app.command()
def submit(experiment: Key) -> None:
    """Zip the files that a benchmark's server takes: ScanNet's labels, or COCO's results."""
    from pointflow.stages.submit import submit

    submit(_project(), experiment)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model folder, e.g. runs/first/model.")],
    inputs: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    confidence: Annotated[
        float | None, typer.Option(min=0, max=1, help="The least, of a box that is kept.")
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="A zero-shot candidate. Give it for each.")
    ] = None,
    vectors: Annotated[Path | None, typer.Option(help="Word vectors, for new candidates.")] = None,
    seed: Annotated[int | None, typer.Option(help="Which of the model's. Else its first.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(help="A package.module:Class that the model may import.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, max=1024, help="Ray workers.")] = None,
) -> None:
    """Label your own files with a trained model."""
    from pointflow.stages.predict import predict

    given = {"confidence": confidence, "classes": classes, "vectors": vectors and str(vectors)}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    project = _project() if Path("params.yaml").exists() and Path("dvc.yaml").exists() else None
    predict(project, model, inputs, out, seed, allow or (), workers or "auto", **options)


@app.command()
def inspect(
    path: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Say what a file, a folder of scans, a set of shards or a model holds."""
    from pointflow.stages.inspect import inspect

    inspect(path, as_json)


@app.command()
def view(
    path: Path,
    colour: Annotated[
        str | None, typer.Option("--colour", "--color", help="The attribute to colour by.")
    ] = None,
    boxes: Annotated[Path | None, typer.Option(help="A JSON file of boxes to draw.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write this page, and open no window.")] = None,
) -> None:
    """Show a scan, a mesh or a frame: in a window or, with no display, as an HTML page."""
    from pointflow.stages.view import view

    view(path, colour, boxes, html)


@app.command()
def restore(
    run: Annotated[str, typer.Argument(help="Its id or its name in MLflow.")],
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
) -> None:
    """Bring back the code, the settings and the data that made a run."""
    from pointflow.stages.restore import restore

    restore(_project(), run, folder)


@app.command()
def compare() -> None:
    """Rank the experiments, in the terminal and in reports/index.html."""
    from pointflow.stages.compare import compare

    compare(_project())


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open it in a web browser.")] = True,
) -> None:
    """Open the MLflow dashboard."""
    from pointflow.stages.ui import ui

    ui(_project(), port, browser)


@app.command()
def node(
    host: Annotated[str, typer.Argument(help="This machine's address on the cluster's network.")],
    join: Annotated[
        str | None, typer.Option(help="The head's HOST:PORT. Without it, be the head.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The head's.")] = 6379,
    cpus: Annotated[int | None, typer.Option(min=0, help="0 takes no work.")] = None,
) -> None:
    """Run a node of a Ray cluster, behind a token, until it is stopped."""
    from pointflow.runtime.ray_session import run_node

    run_node(host, join, port, cpus)


@app.command()
def doctor() -> None:
    """List devices and versions, and check each kernel on this machine."""
    from pointflow.stages.doctor import doctor

    doctor()


def _project() -> "Project":
    from pointflow.config.project import Project

    return Project()


def main() -> None:
    # Unwind as Ctrl-C does, so that Ray stops and partial outputs are cleared.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    spin_briefly()
    keep_to_allocation()
    try:
        app(prog_name="pointflow")
    except (InputError, OSError) as error:
        print(f"Error: {without_credentials(str(error))}", file=sys.stderr)
        if os.environ.get("DVC_STAGE", "plan") != "plan":
            print(
                "DVC clears a stage's outputs first: `dvc checkout` restores any earlier ones.",
                file=sys.stderr,
            )
        sys.exit(1)
