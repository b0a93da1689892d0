"""Each example's file for CUDA, in onnxruntime's real CUDA provider over stub libraries."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline.data import sample_rows
from pipeline.exporting.interface import interface_of
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.writer import write_model
from pipeline.runtime.packed import take
from pipeline.store.model import load_model
from tests.onnx_backend.cuda_stubs import PROVIDER

ROOT = Path(__file__).parents[2]
MOST_COPIES = {
    "definitions": 6, "digits": 0, "flights_fm": 9, "flights_horizons": 26, "flights_towers": 3, "spelling": 7,
    "tagger": 12,
}  # fmt: skip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (PROVIDER.exists() and shutil.which("gcc")), reason="needs onnxruntime-gpu and gcc"),
]


def without_text(feed):
    """One row, with every text empty."""
    texts = [name.removesuffix(".counts") for name in feed if name.endswith(".counts")]
    return {
        name: array * 0 if name.endswith(".counts") else array[:0] if name.startswith(tuple(texts)) else array
        for name, array in feed.items()
    }


@pytest.mark.parametrize(("name", "most_copies"), MOST_COPIES.items())
def test_only_strings_stay_on_the_host_and_empty_inputs_are_taken(cli, tmp_path, name, most_copies):
    cli(
        "run", ROOT / f"specs/{name}.yaml", "--out", "run", "--limit", 300, "--set", "train.epochs=1", "--device", "cpu"
    )
    model = load_model(tmp_path / "run")
    graph = model.graph.for_inference()
    interface = interface_of(model, graph, "cuda")
    write_model(model, graph, interface, tmp_path / "cuda.onnx", ExportOptions(target="cuda"))
    feed, fields = interface.feed(sample_rows(model.spec, model.encoders, graph, 2).columns), interface.signature.inputs
    batches = {tmp_path / "none.npz": take(fields, feed, np.arange(0))}
    batches[tmp_path / "empty.npz"] = without_text(take(fields, feed, [0]))
    for path, batch in batches.items():
        np.savez(path, **{key: each.astype(str) if each.dtype == object else each for key, each in batch.items()})

    command = [sys.executable, "-m", "tests.onnx_backend.cuda_stubs", tmp_path / "cuda.onnx", *batches]
    report = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert (report["others_on_host"], report["refused"], report["copies_in_loops"]) == ({}, [], 0)
    assert report["copies"] <= most_copies
