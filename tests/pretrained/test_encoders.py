"""Subword and image inputs, in training and in an exported file."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from pipeline.runtime.grouping import GROUP_BYTES, excessive_cost
from pipeline.runtime.session import Session
from pipeline.serving.rows import RowReader
from tests.pretrained.checkpoints import BERT_SPECIAL, PIECES, TEXTS

FRAGMENTS = [
    *PIECES, *BERT_SPECIAL, *" \t\n\xa0\u3000\x00\x7f\ufffd\u200b\u0301İẞΣǅ한가京😀¿$",
    *"\u2014\U000e0041\U0010ffff\U0002a700",
    "   ", "[sep]", "[SE", "[S\x00EP]", "ABA", "abab", "parcel", "x" * 6, "x" * 13, "##", "É",
]  # fmt: skip


def wordpiece(normalizer=None, added=(), direction=None):
    pieces = [*BERT_SPECIAL, *PIECES, "ᄒ", "##ᅡ", "##ᆫ", "σ", "#"]  # noqa: RUF001
    vocabulary = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]", max_input_chars_per_word=12))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(BERT_SPECIAL)
    tokenizer.add_tokens(list(added))
    tokenizer.enable_truncation(14, direction=direction or "right")
    return tokenizer


def export_ids(cli, tokenizer, options="", given="tokenizer.json"):
    """A file whose output `out` is the input's ids. Gives what `export` printed."""
    tokenizer.save("tokenizer.json")
    text = f"{{type: ids, sequence: true, tokenizer: {given}{options}}}"
    Path("spec.yaml").write_text(f"inputs: {{text: {text}}}\nlayers: {{out: {{op: slice_steps, input: text}}}}\n")
    return cli("export", "spec.yaml", "-o", "model.onnx").err


def on_plain_onnxruntime(**columns):
    feed = {}
    for name, texts in columns.items():
        encoded = [text if isinstance(text, bytes) else text.encode() for text in texts]
        feed[f"{name}.bytes"] = np.frombuffer(b"".join(encoded), np.uint8)
        feed[f"{name}.counts"] = np.array([len(each) for each in encoded], np.int64)
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    ids, lengths = session.run(["out", "out.lengths"], feed)
    return [each.tolist() for each in np.split(ids, lengths.cumsum())[:-1]]


def random_texts(seed, count=1500):
    choose = random.Random(seed)
    return ["".join(choose.choices(FRAGMENTS, k=choose.randrange(16))) for _ in range(count)]


@pytest.mark.parametrize(
    "settings",
    [
        {"normalizer": normalizers.BertNormalizer()},
        {"normalizer": normalizers.BertNormalizer(lowercase=False), "direction": "left"},
        {"normalizer": normalizers.BertNormalizer(), "added": ["ab", "aba", "Ba", "the late", "É."]},
        {"added": [AddedToken("xx", normalized=False, lstrip=True), "xxx"]},
    ],
)
def test_wordpiece_in_the_graph_is_the_librarys(cli, settings):
    tokenizer, texts = wordpiece(**settings), [*TEXTS, *random_texts(0)]
    assert "travels" not in export_ids(cli, tokenizer)
    assert {each.domain for each in onnx.load("model.onnx").opset_import} <= {"", "ai.onnx.ml"}
    for batch in (texts, [""], [" ", ""], ["\x00"], ["a"], []):
        assert on_plain_onnxruntime(text=batch) == [each.ids for each in tokenizer.encode_batch(batch)]


@pytest.mark.parametrize(("gives", "field"), [("tokens", "ids"), ("segments", "type_ids")])
def test_a_pair_is_cut_as_the_library_cuts_it(cli, gives, field):
    tokenizer, first, second = wordpiece(), random_texts(1), random_texts(2)
    export_ids(cli, tokenizer, ", from: [a, b], max_length: 10", f"{{file: tokenizer.json, gives: {gives}}}")
    tokenizer.enable_truncation(10)
    wanted = tokenizer.encode_batch(list(zip(first, second, strict=True)))
    assert on_plain_onnxruntime(a=first, b=second) == [getattr(each, field) for each in wanted]


def test_bytes_that_are_not_utf8_spoil_only_their_own_row(cli):
    tokenizer = wordpiece(normalizers.BertNormalizer())
    export_ids(cli, tokenizer)
    found = on_plain_onnxruntime(text=[b"\xff\xbf\xbf\xbf", b"\xe6", b"\x9d\xb1 late", "the"])
    assert found[-1] == tokenizer.encode("the").ids


@pytest.mark.parametrize(
    "settings", [{"normalizer": normalizers.NFKC()}, {"added": [AddedToken("ab", single_word=True)]}]
)
def test_another_tokenizer_travels_in_the_file(cli, settings):
    tokenizer, texts = wordpiece(**settings), random_texts(3, 50)
    assert "Plain onnxruntime takes `text.tokens`" in export_ids(cli, tokenizer)
    assert "not in the graph" in cli("export", "spec.yaml", "--format", "triton", "-o", "repository", code=1).err
    Path("tokenizer.json").unlink()
    session = Session(Path("model.onnx"))
    assert [each.name for each in session.runtime.get_inputs()] == ["text.tokens", "text.tokens.lengths"]
    found = session(RowReader(session).pack([{"text": text} for text in texts]))
    assert found["out"].tolist() == [id for each in tokenizer.encode_batch(texts) for id in each.ids]


def test_a_long_text_costs_only_the_tokens_that_are_kept(cli):
    export_ids(cli, wordpiece())
    session = Session(Path("model.onnx"))
    session.cost = type(session.cost)(per_step=10_000, per_pair=100)
    feed = RowReader(session).pack([{"text": "the " * 2000}])
    assert excessive_cost(session, feed, GROUP_BYTES["cpu"], GROUP_BYTES["cpu"]) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("type: sparse, tokenizer: tokenizer.json", "needs the type ids"),
        ("type: ids, tokenizer: tokenizer.json", "one more `sequence` level"),
        ("type: ids, sequence: true, tokenizer: tokenizer.json, hash: 5", "give one"),
        ("type: ids, sequence: true, tokenizer: tokenizer.json, from: [a, b, c]", "or a pair"),
        ("type: ids, sequence: true, tokenizer: tokenizer.json, max_length: 2", "no room for text"),
        ("type: ids, sequence: true, tokenizer: tokenizer.json, size: 5", "declared with the size 5"),
        ("type: ids, sequence: true, tokenizer: missing.json", "there is no file"),
        ("type: ids, sequence: true, tokenizer: spec.yaml", "is not a `tokenizer.json`"),
        ("type: dense, shape: [3, 8, 8], image: {resize: 6}", "smaller than the [8, 8]"),
        ("type: dense, shape: [3, 8, 8], image: {mean: [1, 2]}", "each of 3 channels"),
        ("type: dense, shape: [3, 8, 8], image: {mean: 1}, standardize: true", "replace `standardize`"),
    ],
)
def test_wrong_options_are_refused(cli, options, message):
    wordpiece().save("tokenizer.json")
    layers = "{out: {op: slice_steps, input: x}}" if "ids" in options else "{out: {op: scale, input: x}}"
    Path("spec.yaml").write_text(f"inputs: {{x: {{{options}}}}}\nlayers: {layers}\n")
    assert message in cli("export", "spec.yaml", "-o", "model.onnx", code=1).err


def test_an_image_is_cropped_at_its_centre_and_normalized(cli):
    Image.fromarray(np.array([[0, 51, 102, 153, 204, 255]] * 2, np.uint8)).save("a.png")
    Path("rows.jsonl").write_text('{"x": "a.png"}\n')
    image = "{type: dense, shape: [1, 2, 2], image: {resize: 2, mean: 0.5, std: 0.1}}"
    Path("spec.yaml").write_text(f"inputs: {{x: {image}}}\nlayers: {{out: {{op: reshape, input: x, shape: 4}}}}\n")
    for engine in ("torch", "onnx"):
        cli("predict", "spec.yaml", "--engine", engine, "--data", "rows.jsonl", "-o", "out.jsonl")
        assert json.loads(Path("out.jsonl").read_text())["out"] == pytest.approx([-1, 1, -1, 1], abs=1e-5)


def test_one_column_is_not_resized_in_two_ways(cli):
    image = "{type: dense, shape: [1, 2, 2], from: x, image: %s}"
    inputs = f"{{a: {image % 'true'}, b: {image % '{resize: 4}'}}}"
    Path("spec.yaml").write_text(f"inputs: {inputs}\nlayers: {{out: {{op: add, input: [a, b]}}}}\n")
    assert "in different ways" in cli("check", "spec.yaml", code=1).err
