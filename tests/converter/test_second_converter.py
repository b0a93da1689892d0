"""A converter of another package, built on `converters.core` alone and found by its entry point."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import typer

from converters.core.checking import check_recording
from converters.core.conversion import converting
from converters.core.recording import Entry, EntryList, Recording, SourceParameter, WeightView
from converters.core.weights import spec_tensors
from tests.converter.projects import NETWORK, V1, spec, write


def convert(model: Path, out: Annotated[Path, typer.Option("-o")], act: str = "identity"):
    """A linear model, from an .npz file that holds a matrix `w` of [outputs, inputs]."""
    with converting(out, [model]) as conversion:
        matrix = np.load(model)["w"]
        options = {"input": "x", "size": len(matrix), "act": act, "weight": WeightView("w").transpose(), "bias": False}
        inputs = [Entry("x", None, {"type": "dense", "size": matrix.shape[1]})]
        layers = EntryList([Entry("y", "fc", options)])
        checked = check_recording(Recording(inputs, [SourceParameter("w", matrix.shape)], layers, ["y"]), {})
        for problem in checked.diagnostics:
            conversion.notes.error(problem.message)
        conversion.write(checked.draft.folded(), spec_tensors(checked, {"w": matrix}, conversion.notes), "A test.")


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    write(tmp_path / "site/npz-1.dist-info/METADATA", "Name: npz\nVersion: 1\n")
    write(tmp_path / "site/npz-1.dist-info/entry_points.txt", f"[pipeline.converters]\nnpz = {__name__}:convert\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    np.savez(tmp_path / "model.npz", w=[[1, 2, 3], [-1, 0, 0]])


def test_its_spec_predicts(cli):
    assert "Next:" in cli("convert", "model.npz", "--from", "npz", "-o", "new", "--act", "relu").out
    write("rows.jsonl", '{"x": [1, 1, 2]}\n')
    cli("predict", "new/spec.yaml", "--data", "rows.jsonl", "-o", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text()) == {"y": [9, 0]}


def test_notes_stay_with_their_conversion(cli):
    assert "wiggle" in cli("convert", "--from=npz", "model.npz", "-o", "new", "--act", "wiggle", code=1).err
    assert cli("convert", "--from=npz", "model.npz", "-o", "new").err == ""


def test_each_converter_has_its_own_flags(cli):
    theirs, paddles = cli("convert", "--from", "npz", "--help").out, cli("convert", "--help").out
    assert ["--act" in theirs, "--weights" in theirs, "--from" in theirs] == [True, False, True]
    assert ["--act" in paddles, "--weights" in paddles, "--from" in paddles] == [False, True, True]
    assert "--no-data" in cli("convert", "--from", "npz", "model.npz", "-o", "new", "--no-data", code=2).err
    assert "npz" in cli("convert", "--from", "caffe", "model.npz", "-o", "new", code=2).err
    cli("convert", "model.npz", "-o", "new", "--from", code=2)
    assert "more than once" in cli("convert", "--from", "npz", "model.npz", "-o", "a", "-o", "b", code=2).err


def test_a_scripts_own_from_argument_is_left_to_it(cli):
    write("config.py", V1, "import sys\nassert sys.argv[1:] == ['--from', 'npz']\n", NETWORK)
    cli("convert", "--from", "paddle", "config.py", "-o", "new", "--", "--from", "npz")
    assert spec()["outputs"] == ["guess"]


def test_an_input_is_never_replaced(cli):
    cli("convert", "--from", "npz", "model.npz", "-o", "new")
    with pytest.raises(Exception, match="an input"), converting(Path("new"), [Path("new/spec.yaml")]) as conversion:
        conversion.write({"version": 1}, None, "")
    assert spec()["outputs"] == ["y"]
