"""Code as it is pasted into a bug report."""

import textwrap

import pytest

from tests.converter.projects import NETWORK, V1, V2_NETWORK, spec, write

CONVERT = ("convert", "config.py", "-o", "new")
V2_FUNCTION = V2_NETWORK.partition("\n")[2]
V2_LINES = textwrap.dedent(V2_FUNCTION.partition("\n")[2]).replace("return", "cost =").replace("classes", "3")
V1_FUNCTIONS = """\
def head(x):
    return fc_layer(name='guess', input=x, size=int(np.sqrt(9)), act=SoftmaxActivation())
def read(path):
    return open(path)
def net():
    outputs(classification_cost(input=head(data_layer('x', 2)), label=data_layer('y', 3)))
"""


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (NETWORK, "from paddle.trainer_config_helpers import *"),
        (V2_LINES, "import paddle.v2 as paddle"),
        (V2_LINES.replace("paddle.", ""), "from paddle.v2 import layer"),
        (V2_FUNCTION, "the network is that of `network`"),
        (V1_FUNCTIONS, "the network is that of `net`"),
    ],
    ids=["v1", "v2", "v2 modules", "v2 function", "v1 functions"],
)
def test_a_fragment_gives_the_layers_of_the_whole_file(text, said, cli):
    write("config.py", text)
    assert said in cli(*CONVERT).err
    assert spec()["layers"]["guess"] == {"op": "fc", "input": "x", "size": 3, "act": "softmax"}
    assert spec()["outputs"] == ["guess"]
    assert list(spec()["inputs"]) == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"```python\n{NETWORK}```\n", "config.py:1: error: syntax error: the file has a Markdown code fence"),
        (
            V1 + NETWORK.replace("size=3", "**size=3**"),
            "config.py:2: error: syntax error: the file has Markdown's bold",
        ),
        (f"**{NETWORK.strip()}**", "bold marks (**)"),
        (textwrap.indent(V1 + NETWORK, "    "), "config.py:1: error: syntax error: the file has a common indent"),
        (V1 + textwrap.indent(NETWORK, "\t"), "config.py:2: error: syntax error: the file has a common indent"),
        (V1 + "size = 2 ** 3 +\n", "config.py:2: error: syntax error: invalid syntax"),
        ("import paddle.v2 as paddle\n" + NETWORK, "Add:  from paddle.trainer_config_helpers import *"),
        (V2_FUNCTION.replace("classes=3", "classes"), "--entry 'network(classes=...)'"),
        (V2_FUNCTION + V2_FUNCTION.replace("network", "other"), "The file defines network, other."),
    ],
    ids=["fence", "bold", "bold lines", "indent", "indent from line 2", "power", "mixed", "arguments", "two functions"],
)
def test_the_message_names_the_cause(text, said, cli, tmp_path):
    (tmp_path / "config.py").write_text(text)
    assert said in cli(*CONVERT, code=1).err


def test_a_stray_argument_is_reported(cli):
    write("config.py", V1, NETWORK)
    assert "never reads its own arguments: pass-00009" in cli(*CONVERT, "pass-00009").err
    write("config.py", V1, "import argparse; argparse.ArgumentParser().parse_known_args()\n", NETWORK)
    assert "never reads" not in cli(*CONVERT, "pass-00009").err
