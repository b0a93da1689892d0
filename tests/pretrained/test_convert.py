"""Converted checkpoints, against the answers of the libraries that they come from."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.pretrained.checkpoints import CASES, Case, write_checkpoint, write_json, write_rows
from tests.pretrained.reference import OUTPUTS, RECORDING, library_answers

CONVERT = "convert", "--from", "huggingface"


def answers(cli, task, *model):
    cli("predict", *model, "--data", "rows.jsonl", "-o", "out.jsonl")
    return [json.loads(line)[OUTPUTS.get(task, "logits")] for line in Path("out.jsonl").read_text().splitlines()]


def assert_both_engines_give(cli, source, task, wanted, tolerance):
    cli(*CONVERT, source, "-o", "model", *["--pairs"] * (task == "pairs"))
    assert len(Path("model/spec.yaml").read_text().splitlines()) < 60
    cli("export", "model/spec.yaml", "-o", "model.onnx")
    for model in ("model/spec.yaml", "model.onnx"):
        for got, want in zip(answers(cli, task, model), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max(), rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_a_tiny_checkpoint_gives_the_recorded_answers(cli, tmp_path, name):
    case = CASES[name]
    if name == "vit":
        pytest.importorskip("PIL", "13", "older versions round a tall picture's resize differently from the recording")
    write_rows(tmp_path, case)
    wanted = json.loads(RECORDING.read_text())[name]
    assert_both_engines_give(cli, write_checkpoint(tmp_path / "checkpoint", case), case.task, wanted, 3e-5)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "embedding"),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "embedding"),
        ("FacebookAI/roberta-base", "states"),
        ("microsoft/resnet-50", "image"),
    ],
)
def test_a_checkpoint_from_the_hub_gives_its_librarys_answers(cli, tmp_path, name, task):
    pytest.importorskip("sentence_transformers")
    wanted = library_answers(name, task, write_rows(tmp_path, Case("", task)))
    assert_both_engines_give(cli, name, task, wanted, 5e-4)


def test_shards_in_bfloat16_with_old_names_are_read(cli, tmp_path):
    case = CASES["bert-tokens"]
    folder = write_checkpoint(tmp_path / "checkpoint", case)
    stored = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    old = {name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): name for name in stored}
    files = {name: f"{index % 2}.safetensors" for index, name in enumerate(old)}
    for file in set(files.values()):
        shard = {name: stored[old[name]].astype(ml_dtypes.bfloat16) for name in old if files[name] == file}
        save_file(shard, folder / file)
    write_json(folder / "model.safetensors.index.json", {"weight_map": files})
    write_rows(tmp_path, case)
    cli(*CONVERT, folder, "-o", "model")
    for got, want in zip(
        answers(cli, "tokens", "model"), json.loads(RECORDING.read_text())["bert-tokens"], strict=True
    ):
        np.testing.assert_allclose(got, want, atol=0.1)


def test_class_names_are_kept_and_unused_weights_are_named(cli, tmp_path):
    write_rows(tmp_path, CASES["distilbert-classes"])
    assert cli(*CONVERT, write_checkpoint(tmp_path / "a", CASES["distilbert-classes"]), "-o", "model").err == ""
    best = np.argmax(answers(cli, "classes", "model")[0])
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["logits.class"] == ["bad", "no", "good"][best]
    assert (
        "left out: pooler.dense"
        in cli(*CONVERT, write_checkpoint(tmp_path / "b", Case("bert", "states")), "-o", "m").err
    )


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("bert-tokens", "config.json", {"model_type": "t5"}, "lacks the architecture `t5`"),
        ("bert-tokens", "config.json", {"position_embedding_type": "relative_key"}, '`position_embedding_type: "rel'),
        ("bert-tokens", "config.json", {"is_decoder": True}, "`is_decoder: true`"),
        ("bert-tokens", "config.json", {"hidden_act": "mish"}, '`hidden_act: "mish"`'),
        ("bert-tokens", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "`auto_map: "),
        ("bert-tokens", "config.json", {"num_hidden_layers": 3}, "no tensor `encoder.layer.2."),
        ("bert-tokens", "config.json", {"intermediate_size": 5}, "is [8, 12], but the layer needs [8, 5]"),
        ("bert-tokens", "config.json", b"{", "is not valid JSON"),
        ("bert-tokens", "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "`BertJapaneseTok"),
        ("bert-tokens", "added_tokens.json", {"x1": 900, "x2": 901, "x3": 902}, "has vectors for only"),
        ("bert-tokens", "model.safetensors", None, "Pickled weights can run code"),
        ("bert-tokens", "model.safetensors", b"version https://git-lfs", "as safetensors weights"),
        ("xlm-roberta-states", "tokenizer.json", None, "has no tokenizer.json"),
        ("bert-embedding", "1_Pooling/config.json", {"pooling_mode": "weightedmean"}, '`pooling_mode: "weightedmean"`'),
        ("bert-embedding", "config_sentence_transformers.json", {"default_prompt_name": "q"}, "`default_prompt_name"),
        ("bert-embedding", "modules.json", b'[{"path": "", "type": "own.Module"}]', "the module `own.Module`"),
        ("vit", "preprocessor_config.json", {"size": 32}, "but the model takes [16, 16]"),
        ("vit", "preprocessor_config.json", {"image_processor_type": "BitImageProcessor"}, "`BitImageProcessor`"),
    ],
)
def test_what_it_lacks_is_refused_by_name(cli, tmp_path, name, file, change, message):
    path = write_checkpoint(tmp_path / "checkpoint", CASES[name]) / file
    if change is None:
        path.unlink()
    elif isinstance(change, bytes):
        path.write_bytes(change)
    else:
        write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | change)
    assert message in cli(*CONVERT, "checkpoint", "-o", "model", code=1).err
    assert not Path("model").exists()


def test_pairs_need_a_model_that_reads_them(cli, tmp_path):
    for name in ("vit", "bert-embedding"):
        folder = write_checkpoint(tmp_path / name, CASES[name])
        assert "`--pairs`" in cli(*CONVERT, folder, "-o", "model", "--pairs", code=1).err


def test_a_missing_folder_that_is_no_name_on_the_hub(cli):
    assert "there is no folder a/b/c" in cli(*CONVERT, "a/b/c", "-o", "model", code=1).err


def test_converting_imports_neither_torch_nor_transformers(tmp_path):
    arguments = [*CONVERT, str(write_checkpoint(tmp_path / "a", CASES["bert-pairs"])), "-o", str(tmp_path / "b")]
    program = f"import sys, pipeline.cli; assert pipeline.cli.main({arguments}) == 0; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert {"torch", "transformers"}.isdisjoint(modules.split())
