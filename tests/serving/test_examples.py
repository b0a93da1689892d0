"""Every example gives the same answers from torch, from the bare ONNX file, and over HTTP."""

import httpx
import onnxruntime
import pytest
from tritonclient.http import InferenceServerClient

from pipeline.api.engines import torch_engine
from pipeline.data import sample_rows
from pipeline.runtime.answers import to_rows
from pipeline.store.model import load_model
from tests.serving.models import as_json, assert_same
from tests.serving.processes import ROOT, infer, server


@pytest.mark.parametrize("spec", sorted(ROOT.glob("specs/*.yaml")), ids=lambda path: path.stem)
def test_example(cli, tmp_path, spec):
    cli("run", spec, "--out", "run", "--limit", 300, "--set", "train.epochs=1", "--device", "cpu")
    model = load_model(tmp_path / "run")
    engine = torch_engine(model, "cpu")
    rows = sample_rows(model.spec, model.encoders, model.graph.for_inference(), 20)
    feed, want = engine.interface.feed(rows.columns), as_json(to_rows(engine.outputs, engine.run(rows)))
    assert len(want) == 20

    bare = onnxruntime.InferenceSession(tmp_path / "run/model.onnx", providers=["CPUExecutionProvider"])
    arrays = dict(zip([each.name for each in bare.get_outputs()], bare.run(None, feed), strict=True))
    assert_same(as_json(to_rows(engine.outputs, arrays)), want)

    with server(tmp_path / "run/model.onnx") as (_, address), InferenceServerClient(address) as client:
        assert_same(as_json(to_rows(engine.outputs, infer(client, spec.stem, feed))), want)
        asked = as_json(to_rows(engine.interface.signature.inputs, feed))
        assert_same(httpx.post(f"http://{address}/predict", json=asked, trust_env=False, timeout=60).json(), want)
