"""The one place that starts Ray: on loopback, behind a token, and contacting nothing."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pointflow.runtime.process import KEEP_FREED_MEMORY

# Ray reads these as it is imported.
_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds every port to loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_OBJECT_STORE_BYTES = 512 * 2**20  # shards are memory-mapped, and never pass through it
_LONGEST_TEMP_FOLDER = 24  # Ray adds to it, and a socket's path has at most 107 bytes


@contextmanager
def local_ray(cpus: int, gpus: int = 0) -> Iterator[Path]:
    """Yields a private folder, which is kept for its logs only if Ray itself fails."""
    os.environ.update(_SWITCHES)
    os.environ.pop("RAY_ADDRESS", None)
    import ray

    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER - len("/pf-12345678")
    folder = Path(tempfile.mkdtemp(prefix="pf-", dir=None if short else "/tmp"))
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    for_workers = {
        "HOME": str(Path.home()),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        **KEEP_FREED_MEMORY,
    }
    keep_logs = False
    try:
        with _bootstrapped_home(folder):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": for_workers},
                _node_ip_address="127.0.0.1",
                _temp_dir=str(folder),
            )
        yield folder
    except ChildProcessError:
        keep_logs = True
        raise
    finally:
        ray.shutdown()
        if not keep_logs:
            shutil.rmtree(folder, ignore_errors=True)


def worker_died(folder: Path) -> ChildProcessError:
    return ChildProcessError(
        "A Ray worker died, perhaps for want of memory. Run this again: any training resumes "
        f"from its checkpoint. Ray's logs are in {folder / 'session_latest' / 'logs'}."
    )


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
