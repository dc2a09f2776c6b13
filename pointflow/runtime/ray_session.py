"""The one place that starts Ray: behind a token, and contacting nothing."""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pointflow.errors import InputError
from pointflow.runtime.process import KEEP_FREED_MEMORY

# Ray reads these as it is imported.
_SWITCHES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_LOCAL_SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds every port to loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
REAL_HOME = "POINTFLOW_HOME"  # for the workers of a node that was started with another
_OBJECT_STORE_BYTES = 512 * 2**20  # shards are memory-mapped, and never pass through it
_LONGEST_TEMP_FOLDER = 24  # Ray adds to it, and a socket's path has at most 107 bytes


@contextmanager
def local_ray(cpus: int, gpus: int = 0) -> Iterator[Path]:
    """On loopback. Yields a private folder, which is kept for its logs only if Ray itself fails."""
    os.environ.update(_SWITCHES | _LOCAL_SWITCHES)
    import ray

    folder, loopback = _private_folder(), socket.if_indextoname(1)
    for_workers = {
        "HOME": str(Path.home()),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "GLOO_SOCKET_IFNAME": loopback,  # whatever the user's shell names for other jobs
        "NCCL_SOCKET_IFNAME": loopback,
    }
    keep_logs = False
    try:
        with _bootstrapped_home(folder), _children_deaf_to_sigterm():
            _init(
                "local",
                for_workers,
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=str(folder),
            )
        yield folder
    except ChildProcessError as error:
        keep_logs = True
        logs = folder / "session_latest" / "logs"
        raise ChildProcessError(f"{error} Ray's logs are in {logs}.") from None
    finally:
        ray.shutdown()
        if not keep_logs:
            shutil.rmtree(folder, ignore_errors=True)


def join_cluster(address: str) -> None:
    """As a driver, until this process ends."""
    os.environ.update(_SWITCHES)
    if token := _token():
        os.environ.update({"RAY_AUTH_MODE": "token"} | token | dict(os.environ))
    passed_on = ("POINTFLOW_OPS", "GOMP_SPINCOUNT")
    _init(address, {name: os.environ[name] for name in passed_on if name in os.environ})


def run_node(host: str, head: str | None, port: int, cpus: int | None) -> None:
    """Runs a cluster's head, or a node that joins `head`, until it is stopped."""
    if not (token := _token()):
        raise InputError(
            "Whoever reaches a Ray cluster can run any code on it, so it needs a token. Put the "
            "same one, such as `openssl rand -hex 32` prints, in RAY_AUTH_TOKEN on every node."
        )
    as_head = ["--head", f"--port={port}", "--include-dashboard=false", "--no-monitor"]
    if cpus is None and os.environ.get("OMP_NUM_THREADS", "").isdigit():  # as Slurm's jobs have it
        cpus = int(os.environ["OMP_NUM_THREADS"])
    folder = _private_folder()
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
    command += [f"--node-ip-address={host}", f"--temp-dir={folder}", "--include-log-monitor=false"]
    # Any free ports, so that two clusters can share a machine.
    command += [
        f"--{kind}-port=0" for kind in ("min-worker", "max-worker", "dashboard-agent-listen")
    ]
    command += [f"--address={head}"] if head else as_head
    command += [] if cpus is None else [f"--num-cpus={cpus}"]
    os.environ.update(_SWITCHES | token | {"RAY_AUTH_MODE": "token", REAL_HOME: str(Path.home())})
    with _bootstrapped_home(folder), subprocess.Popen(command) as node:
        try:
            node.wait()
        finally:
            node.terminate()
            node.wait()
    raise ChildProcessError(f"The node has stopped. Ray's logs are in {folder}.")


def _init(address: str, for_workers: dict[str, str], **options: Any) -> None:
    import ray

    # Even with `log_to_driver` off, Ray prints a page of ids for each death. Its logs have them.
    ray._private.worker._worker_logs_enabled = False
    on_sigterm = signal.getsignal(signal.SIGTERM)
    ray.init(
        address=address,
        log_to_driver=False,
        logging_level=logging.ERROR,
        runtime_env={"env_vars": for_workers | KEEP_FREED_MEMORY},
        **options,
    )
    if callable(on_sigterm):  # Ray has put in its own
        signal.signal(signal.SIGTERM, on_sigterm)


def _token() -> dict[str, str]:
    """The variable that gives Ray the user's token, if they have one."""
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        if os.environ.get(name):
            return {name: os.environ[name]}
    file = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(file)} if file.exists() else {}


def _private_folder() -> Path:
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER - len("/pf-12345678")
    return Path(tempfile.mkdtemp(prefix="pf-", dir=None if short else "/tmp"))


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """Slurm sends it to every process, and the workers must live to write a checkpoint."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _bootstrapped_home(folder: Path) -> Iterator[None]:
    """A new head asks the clouds' metadata addresses where it is, unless its home has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(folder))
    try:
        yield
    finally:
        os.environ["HOME"] = home
