"""What a stage shows in the terminal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from pointflow.records import Run

_LINES_PER_RUN = 20
_HEADING_WIDTH = 10

# Names come from users, so nothing printed is read as markup.
console = Console(markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Names, and then columns of numbers. Only the headings ever wrap."""
    table = Table(header[0], box=None, pad_edge=False)
    for heading, *cells in list(zip(header, *rows, strict=True))[1:]:
        width = max(min(len(heading), _HEADING_WIDTH), *map(len, [*heading.split(), *cells]))
        table.add_column(heading, justify="right", width=width)
    for row in rows:
        table.add_row(*row)
    unbounded = Console(markup=False, emoji=False, width=1000)
    say(f"\n{title}")
    for line in unbounded.render_lines(table, pad=False):
        say("".join(segment.text for segment in line).rstrip())


class Bar:
    """A progress bar with the time left. In a log file, only its lines of text appear."""

    def __init__(self, progress: Progress, title: str) -> None:
        self._progress, self._title = progress, title
        self._id = progress.add_task(title, total=None)
        self._seed: int | None = None

    def update(self, done: int, total: int, seed: int | None = None) -> None:
        if seed != self._seed:
            self._seed, title = seed, f"{self._title}, seed {seed}"
            self._progress.reset(self._id, completed=done, total=total, description=title)
        self._progress.update(self._id, completed=done, total=total)

    def show_run(self, run: Run, epochs: int, headline: str) -> None:
        """Call this as a run starts or resumes, and after each of its epochs."""
        if run.seed != self._seed:
            resumed = (
                f"resuming after epoch {len(run.history)}" if run.history else "from the start"
            )
            say(f"{self._title}, seed {run.seed}, on {run.hardware}: {resumed}")
            return
        line = run.history[-1]
        if line.epoch % -(-epochs // _LINES_PER_RUN) and line.epoch != epochs:
            return
        parts = [f"epoch {line.epoch:>{len(str(epochs))}}/{epochs}"]
        shown: dict[str, Callable[[float], str]] = {
            "loss": "loss {:.4f}".format,
            f"validation/{headline}": f"val {headline} {{:.1%}}".format,
            "samples_per_s": "{:,.0f} samples/s".format,
        }
        parts += [show(line.metrics[name]) for name, show in shown.items() if name in line.metrics]
        if line.epoch < epochs and (left := self._progress.tasks[0].time_remaining):
            parts.append(f"{timedelta(seconds=left)} left")
        say("  " + "  ".join(parts))


@contextmanager
def progress_bar(title: str) -> Iterator[Bar]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        speed_estimate_period=600,
    ) as progress:
        yield Bar(progress, title)
