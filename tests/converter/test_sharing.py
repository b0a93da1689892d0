"""Weights that several layers or configs share, costs outside `outputs()`, and further results of a search."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.conformance import recordings
from tests.conformance.legacy_files import lay_out, write_parameter
from tests.conformance.recordings import FORWARD, TRAINED, assert_close
from tests.conformance.test_recorded import SPEC, assert_predicts, predictions
from tests.converter.projects import CONFORMANCE, spec

CONVERT = ("convert", "config.py", "--weights", "pass-00000", "-o", "new")


def recorded(name, *edits):
    """Lays out a recorded case, with each pair of `edits` replaced in its config."""
    config = CONFORMANCE / f"cases/{name}.py"
    case, text = recordings.load(config), config.read_text()
    lay_out(str(config), case, ".")
    Path("given.jsonl").write_text(Path("rows.jsonl").read_text())
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    Path("config.py").write_text(text)
    return case


def train(cli, case):
    cli("run", SPEC, "--out", "trained", "--set", f"train.epochs={case['epochs']}", "--set", "train.shuffle=false")


@pytest.mark.parametrize("name", ["core/seq_lstm_peepholes", "core/seq_gru"])
def test_a_parameter_in_two_layouts_is_one_tensor(name, cli):
    """Each parameter of the recurrent layers is also read by an `fc`, which has no part in the cost."""
    case = recorded(name)
    twins = """
from converters.paddle.network.layer import current
for name, known in list(current().parameters.items()):
    if len(known.dims) == 2 and known.dims[0] > 1:
        zeros = mixed_layer(size=known.dims[0], input=full_matrix_projection(data_layer('twin', 1),
                                                                             param_attr=ParamAttr(is_static=True)))
        fc_layer(input=zeros, size=known.dims[1], param_attr=ParamAttr(name=name), bias_attr=False)
"""
    Path("config.py").write_text(Path("config.py").read_text() + twins)
    assert "copy" not in cli(*CONVERT, "--allow-missing").err
    assert any("weight" in layer.get("in_gate_order", ()) for layer in spec()["layers"].values() if "op" in layer)
    assert_predicts(cli, SPEC, "onnx", case["expected"], FORWARD)
    train(cli, case)
    assert_predicts(cli, "trained", "torch", case["trained"], TRAINED)


def test_an_input_weight_shared_with_an_fc_trains_as_its_unfused_form(cli):
    fused = "simple_lstm(name='states', input=steps, size=2, mat_param_attr=shared)"
    unfused = "lstmemory(name='states', input=fc_layer(steps, 8, LinearActivation(), 'gates', shared, False))"
    head = "from paddle.trainer_config_helpers import *\nsettings(2, 0.5)\n"
    head += "steps, shared = data_layer('steps', 3), ParamAttr(name='shared')\n"
    tail = "outputs(sum_cost(concat_layer([states, fc_layer(steps, 8, param_attr=shared, bias_attr=False)])))\n"
    random, found = np.random.default_rng(0), []
    Path("pass-00000").mkdir()
    for name, size in {"shared": 24, "_states.w0": 16, "_states.wbias": 14}.items():
        write_parameter(f"pass-00000/{name}", random.normal(size=size))
    Path("given.jsonl").write_text(f'{{"steps": {random.normal(size=(4, 3)).tolist()}}}\n' * 2)
    for index, layer in enumerate([fused, unfused]):
        Path("config.py").write_text(f"{head}states = {layer}\n{tail}")
        cli(*CONVERT)
        cli(
            "run",
            SPEC,
            "--out",
            index,
            "--set",
            "train.epochs=2",
            "--set",
            f"data.train={Path('given.jsonl').absolute()}",
        )
        found.append(load_file(f"{index}/weights.safetensors")["shared"])
    np.testing.assert_allclose(*found, atol=1e-5)
    assert not np.allclose(found[0], load_file("new/weights.safetensors")["shared"], atol=1e-2)


def test_a_cost_outside_the_outputs_trains_but_is_not_reported(cli):
    """Legacy's backward pass ran every layer. Here two halves of the recorded cost stand for the whole."""
    half = "cross_entropy(input=guess, label=data_layer('label', 2), coeff=0.5)"
    case = recorded("core/two_towers", "outputs(", f"{half}\noutputs({half})\nif 0: (")
    assert "legacy trained on it but left it out of the reported cost" in cli(*CONVERT).err
    assert_close(
        json.loads(cli("evaluate", SPEC, "--data", "given.jsonl", "--json").out)["loss"], case["loss"], FORWARD, ""
    )
    train(cli, case)
    assert_predicts(cli, "trained", "torch", case["trained"], TRAINED)


def test_a_cost_whose_label_is_not_fed_is_left_out(cli):
    extra = "classification_cost(input=guess, label=data_layer('other', 2))\n"
    case = recorded("core/two_towers", "outputs(", f"{extra}outputs(")
    assert "the provider gives no `other` for it, so it is left out" in cli(*CONVERT).err
    assert_close(
        json.loads(cli("evaluate", SPEC, "--data", "given.jsonl", "--json").out)["loss"], case["loss"], FORWARD, ""
    )


TRAINING_TWIN = """\
from paddle.trainer_config_helpers import *
settings(batch_size=3, learning_rate=0)
opening = fc_layer(name='start', input=data_layer('topic', 5), size=4)
def turn(topic, word):
    state = fc_layer(name='state', input=[word, memory(name='state', size=4, boot_layer=opening), topic], size=4)
    following = fc_layer(input=state, size=7, act=SoftmaxActivation())
    return following
said = embedding_layer(input=data_layer('said', 7), size=3, param_attr=ParamAttr(name='word_vectors'))
outputs(classification_cost(recurrent_group(turn, [StaticInput(opening), said], name='phrase'), data_layer('next', 7)))
"""


def test_a_generation_config_loads_a_run_of_its_training_config(cli):
    """The two call their unnamed layer differently. At a rate of 0 the run keeps the recorded weights."""
    case = recorded("recurrent/generate_beam", "name='choice', ", "")
    for path in Path("pass-00000").glob("_choice*"):
        path.rename(path.with_name(path.name.replace("choice", "__fc_layer_0__")))
    Path("training.py").write_text(TRAINING_TWIN)
    Path("said.jsonl").write_text('{"topic": [1, 0, 0, 0, 0], "said": [0, 2], "next": [2, 1]}\n')
    cli("convert", "training.py", "--weights", "pass-00000", "-o", "first")
    cli(
        "run",
        "first/spec.yaml",
        "--out",
        "run",
        "--set",
        "train.epochs=1",
        "--set",
        f"data.train={Path('said.jsonl').absolute()}",
    )
    cli("convert", "config.py", "--weights", "run", "-o", "new")
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)
    Path(SPEC).write_text(Path(SPEC).read_text().replace("weights.safetensors", "../run"))
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


def test_a_fused_group_stores_what_its_step_would(cli):
    """`lstmemory_group` becomes one `lstm`, and the `lstmemory_unit` that generates with it stays a step."""
    head = "from paddle.trainer_config_helpers import *\nx = data_layer('x', 8)\n"
    last = "fc_layer(input=states, size=5, act=SoftmaxActivation(), param_attr=ParamAttr(name='w'), bias_attr=False)"
    step = "recurrent_group(lambda x: lstmemory_unit(x, name='g'), x, name='g_recurrent_group')"
    found = []
    for states in ("lstmemory_group(x, name='g')", step):
        attr = "ParamAttr(initializer=lambda name: range(16))"
        Path("config.py").write_text(
            f"{head}states = {states}\noutputs({last})\n".replace("name='g')", f"name='g', param_attr={attr})")
        )
        cli("convert", "config.py", "-o", "new")
        found.append(load_file("new/weights.safetensors"))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_further_results_of_a_search_follow_each_sequence(engine, cli):
    """The probabilities along a sequence give the score that legacy recorded for it."""
    old = "return fc_layer(name='choice', input=state, size=7, act=SoftmaxActivation())"
    new = (
        old.replace("return", "choice =")
        + "\n    return choice, addto_layer(choice, name='seen'), maxid_layer(choice, 'best')"
    )
    case = recorded("recurrent/generate_beam", old, new)
    cli(*CONVERT)
    assert spec()["outputs"] == ["phrase", "seen", "best"]
    assert_predicts(cli, SPEC, engine, case["expected"], FORWARD)
    found = predictions(cli, SPEC, engine, ["seen", "best"])
    for beams, seen, best in zip(case["expected"]["phrase"], found["seen"], found["best"], strict=True):
        for beam, rows, ids in zip(beams, seen, best, strict=True):
            score = sum(np.log(row[id]) for row, id in zip(rows, beam["ids"], strict=True))
            assert_close(score, beam["score"], FORWARD, "score")
            assert ids == np.argmax(rows, 1).tolist()
