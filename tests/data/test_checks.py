"""What `check` says of `inputs` and `data`, and encoders from other packages."""

import json

import numpy as np
import pytest

from pipeline.compiler.checker import check
from pipeline.compiler.data import data_warnings
from pipeline.compiler.spec import parse_spec

LAYERS = "layers: {guess: {op: fc, input: x, size: 1}, cost: {op: squared_error, input: guess, label: y}}"


def warnings(x, y="from: y", data="", more="", layers=LAYERS):
    spec = parse_spec(f"inputs: {{x: {{{x}}}, y: {{type: dense, {y}}}}}\n{layers}\ndata: {{{data}}}\n{more}")
    return [each.message for each in data_warnings(spec, check(spec))]


@pytest.mark.parametrize(
    ("x", "data", "key"),
    [
        ("clip: [null, null]", "", "inputs.x.clip"),
        ("shape: [1, 2, 2], image: true, fill: 0", "", "inputs.x.fill"),
        ("size: 1", "series: {time: t}", "data.series"),
        ("size: 1", "series: {time: t, every: 1h}, test: 0.1", "data.series.every"),
        ("size: 1", "dates: '%d/%m/%Y'", "data.dates"),
        ("size: 1", "missing: {x: '?', z: '?'}", "data.missing.z"),
        ("size: 1", "bucket_by_length: true", "data.bucket_by_length"),
        ("size: 1", "train: a.csv.gz, format: jsonl", "data.format"),
        ("size: 1", "train: [a.parquet], delimiter: ';'", "data.delimiter"),
        ("size: 1", "train: a.jsonl, columns: [x, y]", "data.columns"),
        ("size: 1", "train: a.jsonl, quotes: false", "data.quotes"),
        ("size: 1", "train: a.parquet, encoding: cp1252", "data.encoding"),
        (
            "date: month",
            "train: a.txt, format: csv, quotes: false, dates: '%d/%m/%Y', decimal: ',', missing: '?'",
            None,
        ),
        ("size: 1", "train: a.parquet, test: b.csv, delimiter: ';'", None),
    ],
)
def test_an_option_without_effect_is_named(x, data, key):
    found = [message.partition(" has no effect")[0] for message in warnings(f"type: dense, {x}", data=data)]
    assert found == ([f"`{key}`"] if key else [])


@pytest.mark.parametrize(
    ("x", "y", "leaks"),
    [
        ("type: dense, from: [a, Sold]", "from: sold", True),
        ("type: sparse, from: sold, buckets: 4", "from: sold", True),
        ("type: dense, from: sold, ahead: 2", "from: sold, ahead: 2", True),
        ("type: dense, from: sold, ahead: 1", "from: sold, ahead: 2", False),
        ("type: dense, from: sold", "from: sold, ahead: 2", False),
    ],
)
def test_an_input_that_reads_the_label_s_cells(x, y, leaks):
    found = warnings(x, y, "series: {time: t}" if "ahead" in y else "")
    assert ["same cells" in message for message in found] == [True] * leaks


def test_a_label_that_is_fed_to_the_network_leaks_but_an_autoencoder_does_not():
    assert "`y`" in warnings("type: dense, size: 1", layers=LAYERS.replace("input: x", "input: [x, y]"))[0]
    assert not warnings("type: dense, size: 3", layers=LAYERS.replace("label: y", "label: x").replace("1", "3"))


PLUGIN = """
from pipeline.data.encoders.base import Encoder
from pipeline.extend import Options, Value


class ShareOfMost(Encoder):
    class Options(Options):
        times: float = 1

    most = 0.0

    @property
    def columns(self):
        return self.columns_as("number")

    @property
    def needs_rows(self):
        return self.fitted.state is None

    def observe(self, raw):
        self.most = max(self.most, float(raw[0].data.max()))

    def fit(self):
        return self.with_fitted(state={"most": self.most})

    def encode(self, ops, raw):
        share = raw[0].data * (self.options.times / self.fitted.state["most"])
        return Value(self.type, ops.unsqueeze(share, 1), raw[0].lengths)
"""


def test_an_encoder_from_another_package(cli, write, tmp_path, monkeypatch):
    write("share_encoder.py", PLUGIN)
    write("share-1.dist-info/METADATA", "Name: share\nVersion: 1\n")
    write("share-1.dist-info/entry_points.txt", "[pipeline.encoders]\nshare = share_encoder:ShareOfMost\n")
    monkeypatch.syspath_prepend(tmp_path)
    write("a.csv", "x,y\n2,0\n8,1\n")
    inputs = "inputs: {x: {type: dense, encoder: {name: share, times: 100}}, y: {type: dense, size: 1}}"
    layers = LAYERS.replace("{guess", "{seen: {op: scale, input: x, by: 1}, guess")
    write("spec.yaml", f"{inputs}\n{layers}\ndata: {{train: a.csv}}\ntrain: {{epochs: 1}}")
    cli("run", "spec.yaml", "--out", "run")
    answers = cli("predict", "run/model.onnx", "--data", "a.csv").out.splitlines()
    np.testing.assert_allclose([json.loads(line)["seen"] for line in answers], [[25], [100]])
    assert "Did you mean `times`" in cli("check", "spec.yaml", "--set", "inputs.x.encoder.time=2", code=1).err
    assert "Did you mean `share`" in cli("check", "spec.yaml", "--set", "inputs.x.encoder=shar", code=1).err
    assert "replaces `fill`" in cli("check", "spec.yaml", "--set", "inputs.x.fill=0", code=1).err
