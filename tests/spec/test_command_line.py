"""The rules that hold for every command."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SPEC = "inputs: {x: {type: dense, size: 2}}\nlayers: {y: {op: fc, input: x, size: 1}}\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("graph spec.yaml -o a.svg --out b.svg", "--out"),
        ("predict run --data a.csv --data=b.csv -o c.csv", "--data"),
        ("export run -o a.onnx --outputs a --outputs b", "--outputs A,B"),
        ("run spec.yaml --optimize --no-optimize", "--optimize"),
        ("convert config.py -o a -o b", "-o"),
    ],
)
def test_an_option_given_twice_is_refused(cli, line, said):
    error = " ".join(cli(*line.split(), code=2).err.replace("│", "").split())
    assert "more than once" in error and said in error


def test_lists_and_switches_may_be_repeated(cli):
    Path("spec.yaml").write_text(SPEC)
    changes = "--set", "layers.y.size=3", "--set", "inputs.x.size=4"
    assert '"parameters": 15' in cli("check", "spec.yaml", *changes, "--json", "--json").out


def test_graph_does_not_replace_its_spec(cli):
    Path("spec.yaml").write_text(SPEC)
    cli("graph", "spec.yaml", "-o", "spec.yaml", "--format", "svg", code=1)
    assert Path("spec.yaml").read_text() == SPEC


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "pipeline", "check", tmp_path / "spec.yaml"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
