"""The legacy API is all there, under the names that legacy gave it and its parameters."""

import struct
from pathlib import Path

import pytest

from converters.paddle import namespaces, table
from pipeline.layers import all_layers
from tests.converter.projects import V1, write

HERE = Path(__file__).parent
PUBLIC_NAMES = [line.split(".") for line in (HERE / "legacy_names.txt").read_text().splitlines() if line[0] != "#"]


def test_every_public_name_converts_or_is_refused_by_name():
    modules = namespaces.modules()
    assert [
        name for module, name in PUBLIC_NAMES if name not in modules[f"paddle.trainer_config_helpers.{module}"]
    ] == []


def test_the_table_names_only_ops_that_exist():
    words = {word for each in namespaces.published() for word in each.becomes.split(", ")}
    assert {word for word in words if word.isidentifier()} <= set(all_layers())


def test_the_table_in_the_docs_is_current():
    assert (HERE.parents[1] / "docs/legacy-layers.md").read_text() == table.page()


@pytest.mark.parametrize(
    ("calls", "names"),
    [
        ("fc_layer(input=[x, x], size=2)", "___fc_layer_0__.w0 ___fc_layer_0__.w1 ___fc_layer_0__.wbias"),
        (
            "fc_layer(input=fc_layer(input=x, size=2, name='a', bias_attr=False), size=2, bias_attr=False)",
            "_a.w0 ___fc_layer_0__.w0",
        ),
        ("mixed_layer(input=[identity_projection(x + x), dotmul_projection(x)])", "___mixed_1__.w1"),
        ("mixed_layer(input=[dotmul_operator(x, x), scaling_projection(x)])", "___mixed_0__.w1"),
        ("simple_lstm(input=x, size=2)", "_lstm_transform___lstm_0__.w0 ___lstm_0__.w0 ___lstm_0__.wbias"),
        ("simple_gru2(input=x, size=2, gru_bias_attr=False)", "___simple_gru2_0___transform.w0 ___simple_gru2_0__.w0"),
        ("addto_layer(input=dropout_layer(x, 0.5), bias_attr=True)", "___addto_0__.wbias"),
    ],
)
def test_parameters_have_legacys_names(calls, names, cli):
    write("config.py", V1, f"x = data_layer('x', 4)\noutputs({calls})\n")
    Path("pass-00000").mkdir()
    Path("pass-00000/other").write_bytes(struct.pack("<IIQf", 0, 4, 1, 0.0))
    said = cli("convert", "config.py", "-o", "new", "--weights", "pass-00000", code=1).err
    assert {line.split("`")[1] for line in said.splitlines() if "of the layer at line 3" in line} == set(names.split())
