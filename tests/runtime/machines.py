"""Machines made of Linux namespaces, joined to nothing but each other."""

import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from tests.projects import environment, wait_until

_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
OWN_DISK = "/dev/shm"


def require(*programs):
    """Skips the test unless it can make machines, and has these programs too."""
    for program in ("unshare", "nsenter", "ip", *programs):
        if not shutil.which(program):
            pytest.skip(f"needs the program {program}")
    tried = subprocess.run([*_UNSHARE, "ip", "link", "add", "type", "veth"], capture_output=True)
    if tried.returncode:
        pytest.skip(f"needs the right to make namespaces: {tried.stderr.decode().strip()}")


class Machine:
    """It has its own network, processes and temporary folder, and cannot see `hidden`."""

    def __init__(self, hidden=(), **variables):
        self.variables = {"TMPDIR": OWN_DISK, "AWS_EC2_METADATA_DISABLED": "true", **variables}
        mounts = [f"mount -t tmpfs own {shlex.quote(str(each))}" for each in (OWN_DISK, *hidden)]
        # It lasts while its input is open, and so never outlives the tests.
        script = " && ".join([*mounts, "ip link set lo up", "echo", "read"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._unshare = subprocess.Popen([*_UNSHARE, "bash", "-c", script], **pipes)
        assert self._unshare.stdout.readline()
        [self.init] = psutil.Process(self._unshare.pid).children()
        self.disk = Path(f"/proc/{self.init.pid}/root{OWN_DISK}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._unshare.communicate()

    def start(self, command, folder="/", **variables):
        enter = ["nsenter", f"--target={self.init.pid}", "--net", "--mount", "--pid"]
        # Tests that run as a background job would pass on its deafness to Ctrl-C.
        shell = ["env", "--default-signal=INT", f"--chdir={folder}", "bash", "-c", command]
        return Command([*enter, *shell], environment(**self.variables | variables))

    def run(self, command, folder="/", code=0, **variables):
        return self.start(command, folder, **variables).finish(code)

    def plug_in(self, other, address):
        """Joins `other` to this machine's bridge, which is called `switch`."""
        cable = f"to{other.init.pid}"
        peer = f"peer name eth0 netns {other.init.pid}"
        outside = f"nsenter --target={self.init.pid} --net ip link add {cable} type veth {peer}"
        subprocess.run(outside.split(), check=True)
        self.run(f"ip link set {cable} master switch up")
        other.run(f"ip address add {address}/24 dev eth0 && ip link set eth0 up")

    def processes(self, word=""):
        """The live ones whose command line has `word`."""
        space = Path(f"/proc/{self.init.pid}/ns/pid").readlink()
        found = []
        for each in psutil.process_iter(["cmdline"]):
            try:
                inside = Path(f"/proc/{each.pid}/ns/pid").readlink() == space
            except OSError:
                continue
            if inside and each != self.init and (line := each.info["cmdline"]):
                found += [each] * (word in " ".join(line))
        return found


class Command:
    def __init__(self, arguments, variables):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        self._process = subprocess.Popen(arguments, env=variables, text=True, **pipes)
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self):
        return "".join(self._lines)

    def wait_for(self, condition):
        wait_until(lambda: condition() or self._process.poll() is not None, 600)
        assert condition(), self.output

    def send(self, signal):
        [command] = psutil.Process(self._process.pid).children()
        command.send_signal(signal)

    def finish(self, code=0):
        self._process.wait(900)
        self._reader.join(60)
        assert self._process.returncode == code, self.output
        return self.output

    def _read(self):
        for line in self._process.stdout:
            self._lines.append(line)
