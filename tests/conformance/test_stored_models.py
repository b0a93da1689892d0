"""Recorded cases as they were deployed, without their Python: each gives the outputs that legacy computed."""

import json
import pickle
import tarfile
from pathlib import Path

import pytest
from google.protobuf import text_format

from converters.paddle.records.schema import message_class
from tests.conformance import recordings
from tests.conformance.recordings import FORWARD, TRAINED
from tests.conformance.test_recorded import CASES, HERE, SPEC, assert_predicts

with tarfile.open(HERE / "stored_models/models.tar.xz") as archive:
    STORED = {member.name: archive.extractfile(member).read() for member in archive}
CONFIGS = {path.stem: path for path in CASES if f"{path.stem}.paddle" in STORED}
QUICK = {
    "additive_attention", "batch_norm_images", "conv_transposed", "crf_iob", "lstm_step",
    "mixed_elementwise_projections", "nested_groups", "pool_round_down", "response_norm", "seq_context_window",
    "slice_channels", "sparse_concat_fm", "unnamed_memory", "generate_with_attention",
}  # fmt: skip
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CONFIGS if name not in QUICK]
TOPOLOGY = "sparse_concat_fm.pkl"
PARAMETERS = HERE / "checkpoints/sparse_concat_fm.tar.gz"


def lay_out(name):
    """Writes the stored file and the case's rows, and gives the case."""
    Path(name).write_bytes(STORED[name])
    case = recordings.load(CONFIGS[Path(name).stem])
    Path("given.jsonl").write_text("".join(json.dumps(row) + "\n" for row in case["rows"]))
    return case


def type_flags(case, stored):
    """A merged file has no input types. That of a v2 case has no labels either."""
    return [f"--input-type={name}={type}" for name, type in case["inputs"] if f"{name}\x12\x04data".encode() in stored]


@pytest.mark.parametrize("name", [*sorted(QUICK), *SLOW])
def test_merged_model(name, cli):
    case = lay_out(f"{name}.paddle")
    cli("convert", f"{name}.paddle", "-o", "new", *type_flags(case, STORED[f"{name}.paddle"]))
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


@pytest.mark.parametrize("name", ["per_parameter_settings", "schedule_poly_momentum"])
def test_a_merged_v1_model_trains_as_its_config_did(name, cli):
    case = lay_out(f"{name}.paddle")
    cli("convert", f"{name}.paddle", "-o", "new")
    settings = [f"train.epochs={case['epochs']}", "train.shuffle=false", f"data.train={Path('given.jsonl').absolute()}"]
    cli("run", SPEC, "--out", "trained", *(f"--set={each}" for each in settings))
    assert_predicts(cli, "trained", "torch", case["trained"], TRAINED)


def test_a_merged_model_with_the_single_precision_of_release_0_9(cli):
    case, merged = lay_out("dropout_scaling.paddle"), STORED["dropout_scaling.paddle"]
    end = 8 + int.from_bytes(merged[:8], "little")
    config = message_class("TrainerConfig").FromString(merged[8:end])
    single = text_format.Parse(text_format.MessageToString(config), message_class("TrainerConfig", "float")())
    Path("model").write_bytes(single.ByteSize().to_bytes(8, "little") + single.SerializeToString() + merged[end:])
    cli("convert", "model", "-o", "new")
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


def test_a_topology_has_its_input_types(cli):
    case = lay_out(TOPOLOGY)
    assert "inferred" not in cli("convert", TOPOLOGY, "--weights", PARAMETERS, "-o", "new").err
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


def test_a_script_that_loads_a_topology(cli):
    case = lay_out(TOPOLOGY)
    Path("infer.py").write_text(
        "import gzip, paddle.v2 as paddle\n"
        f"parameters = paddle.parameters.Parameters.from_tar(gzip.open({str(PARAMETERS)!r}))\n"
        f"paddle.inference.Inference(parameters=parameters, fileobj=open({TOPOLOGY!r})).infer(input=[])\n"
    )
    cli("convert", "infer.py", "-o", "new")
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_dumped_config_with_the_weights_of_a_merged_model(as_text, cli):
    case, merged = lay_out("two_towers.paddle"), STORED["two_towers.paddle"]
    length = int.from_bytes(merged[:8], "little")
    config = message_class("TrainerConfig").FromString(merged[8 : 8 + length]).model_config
    Path("dumped").write_bytes(text_format.MessageToBytes(config) if as_text else config.SerializeToString())
    said = cli("convert", "dumped", "--weights", "two_towers.paddle", "--entry=f", "-o", "new").err
    assert "--entry has no effect" in said
    assert_predicts(cli, SPEC, "torch", case["expected"], FORWARD)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('update_hooks { type: "pruning" sparsity_ratio: 0.6 }', "the pruning hook of `w` is left out"),
        ("num_batches_regularization: 5", "after every batch, not once in 5 batches"),
    ],
)
def test_a_stored_setting_that_is_not_converted_warns(setting, said, cli):
    Path("dumped").write_text(
        'type: "nn"\n'
        'layers { name: "x" type: "data" size: 2 }\n'
        'layers { name: "y" type: "fc" size: 3 inputs { input_layer_name: "x" input_parameter_name: "w" } }\n'
        f'parameters {{ name: "w" size: 6 {setting} }}\n'
    )
    assert said in cli("convert", "dumped", "-o", "new").err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (STORED["two_towers.paddle"][:200], "cannot read the network in"),
        (STORED["two_towers.paddle"][:-5], "parameter `_guess.wbias` in model is truncated"),
        (STORED[TOPOLOGY][:-40], "truncated or damaged"),
        (pickle.dumps({"protobin": Path("only input types are built")}, 2), "truncated or damaged"),
        (PARAMETERS.read_bytes(), "add:  --weights model"),
    ],
    ids=["cut config", "cut parameters", "cut topology", "other pickle", "only parameters"],
)
def test_a_file_that_cannot_be_used(content, said, cli):
    Path("model").write_bytes(content)
    assert said in cli("convert", "model", "-o", "new", code=1).err
