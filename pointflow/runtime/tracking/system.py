"""Samples the machine's load, under the names that MLflow's page of system metrics shows."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from pointflow.records import Metrics

INTERVAL = 10.0  # seconds


class Gauges:
    def __init__(self) -> None:
        self._monitors: list[Any] = []
        with suppress(ImportError, RuntimeError):  # as without nvidia-ml-py, or without a GPU
            from mlflow.system_metrics.metrics import cpu_monitor, disk_monitor, gpu_monitor

            self._monitors += [cpu_monitor.CPUMonitor(), disk_monitor.DiskMonitor()]
            self._monitors.append(gpu_monitor.GPUMonitor())
        # The processor's load is a mean since the same thread's last reading.
        self._reader = ThreadPoolExecutor(1)
        self.read()

    def read(self) -> Metrics:
        return self._reader.submit(self._read).result()

    def _read(self) -> Metrics:
        found: Metrics = {}
        for monitor in self._monitors:
            monitor.collect_metrics()
            found |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return {f"system/{name}": value for name, value in found.items()}


@contextmanager
def repeated(action: Callable[[], None]) -> Iterator[None]:
    """On a thread, since an epoch may last for hours."""
    ended = Event()

    def repeat() -> None:
        while not ended.wait(INTERVAL):
            action()

    (thread := Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
