from pathlib import Path

import pytest

from pointflow import ops
from pointflow.errors import InputError
from pointflow.ops.fused import cpu as fused_cpu
from pointflow.ops.knn import cpu as knn_cpu
from pointflow.runtime.trials import TRIALS
from pointflow.stages.doctor import doctor


def test_every_operator_has_a_trial():
    packages = {path.parent.name for path in Path(ops.__file__).parent.glob("*/reference.py")}
    assert {trial.package for trial in TRIALS} == packages


def test_every_kernel_passes_here(capsys):
    doctor()
    output = capsys.readouterr().out
    assert output.count("  ok\n") >= len(TRIALS) and "torch 2." in output


def test_a_wrong_index_and_a_wrong_gradient_are_named(monkeypatch, capsys):
    def spoil(module, name, change):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: change(*kernel(*arguments)))

    monkeypatch.setenv("POINTFLOW_OPS", "reference")  # must not hide the kernels from the check
    spoil(knn_cpu, "knn", lambda indices, distances: (indices.flip(1), distances))
    spoil(fused_cpu, "project_backward", lambda rows, norm, weight: (rows, norm, weight * 1.001))
    with pytest.raises(InputError, match="4 of the checks failed"):
        doctor()
    failed = [line.split("  ")[1] for line in capsys.readouterr().out.split("\n") if "FAIL" in line]
    assert failed[2:] == ["knn, large clouds", "fused project, float32"]
