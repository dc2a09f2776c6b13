"""Compiles the kernels that `launches.py` launches, with no GPU, and prints a report as JSON.

    python -m tests.ops.compiling [NAME...]

It needs a process of its own, because a kernel defined for the interpreter cannot be compiled.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import pytest

from tests.ops.backends import send_cpu_tensors_to_triton

# Bytes of shared memory that one program may have, by architecture.
SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}
# Triton tells apart 1, multiples of 16 and the rest, unless it is asked not to.
SIZES = [48, 1, 35, 1000]


class AbsentGpu:
    """As much of a Triton driver as compiling needs. Each architecture is a device."""

    architecture = 0

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.architecture, 32)


def resources(binary):
    """Registers per thread, and bytes of stack, which is where registers spill."""
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def compile_launches(names):
    """{name: a record of each binary that the entry needs}. Nothing runs."""
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ["POINTFLOW_OPS"] = "auto"
    from triton.runtime import JITFunction, driver

    from tests.ops.launches import LAUNCHES

    gpu, run, binaries = AbsentGpu(), JITFunction.run, {}

    def compile_only(kernel, *arguments, grid, warmup, **keywords):
        for gpu.architecture in SHARED_MEMORY:
            binary = run(kernel, *arguments, grid=grid, warmup=True, **keywords)
            if binary.hash not in binaries:
                registers, stack = resources(binary)
                binaries[binary.hash] = {
                    "kernel": f"{kernel.fn.__module__}.{kernel.fn.__name__}",
                    "architecture": gpu.architecture,
                    "first_size": size,
                    "shared": binary.metadata.shared,
                    "registers": registers,
                    "stack": stack,
                    # The assembler may fuse any multiply that names no rounding.
                    "fuses": bool(re.search(r"\b(fma\.\w+|mul)\.f32", binary.asm["ptx"])),
                    "tf32": ".tf32" in binary.asm["ptx"],
                }

    driver.set_active(gpu)
    report = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JITFunction, "run", compile_only)
        send_cpu_tensors_to_triton(patch)
        for name in names or LAUNCHES:
            for size in SIZES:
                LAUNCHES[name](size)
            report[name] = list(binaries.values())
            binaries.clear()
    return report


if __name__ == "__main__":
    print(json.dumps(compile_launches(sys.argv[1:]), indent=1))
