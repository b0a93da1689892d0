"""Tiny checkpoints with random weights, laid out as transformers and sentence-transformers save theirs."""

import json
import string
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

WIDTH, WIDE, DEPTH, POSITIONS, CLASSES = 8, 12, 2, 40, 3
TEXTS = [
    "The parcel wasn't late.",
    "",
    "Grüße, cafe\u0301 and 東京 😀",
    "a [SEP] b <pad> c <mask>\r\n\u200bd",
    "the late parcel and " * 20,
]
PIECES = [*string.ascii_lowercase, *"T.,'東éß", "the", "late", "par", "and", "caf"]
PIECES += [*(f"##{each}" for each in string.ascii_lowercase), "##cel", "##ce", "##ß"]
BERT_SPECIAL, ROBERTA_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], ["<s>", "<pad>", "</s>", "<unk>"]


@dataclass(frozen=True)
class Case:
    model_type: str
    task: str  # as in `reference.py`
    config: dict = field(default_factory=dict)
    preprocessing: dict = field(default_factory=dict)  # of the tokenizer, or of the image processor


CASES = {
    "bert-embedding": Case("bert", "embedding"),
    "bert-pairs": Case("bert", "pairs", {"hidden_act": "gelu_new"}, {"model_max_length": 20}),
    "bert-tokens": Case("bert", "tokens", preprocessing={"do_lower_case": False, "truncation_side": "left"}),
    "distilbert-classes": Case("distilbert", "classes", {"id2label": {"0": "bad", "1": "no", "2": "good"}}),
    "roberta-pairs": Case("roberta", "pairs"),
    "xlm-roberta-states": Case("xlm-roberta", "states"),
    "mpnet-classes": Case("mpnet", "classes"),
    "resnet-bottleneck": Case("resnet", "image", {"layer_type": "bottleneck"}, {"size": 32, "crop_pct": 0.8}),
    "resnet-basic": Case("resnet", "image", {"layer_type": "basic"}, {"size": {"shortest_edge": 24}, "resample": 2}),
    "vit": Case("vit", "image", preprocessing={"size": 16, "image_mean": [0.4, 0.5, 0.6], "rescale_factor": 0.01}),
}
_CLASS_NAMES = {"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
_CLASS_NAMES |= {"mpnet": "MPNet", "resnet": "ResNet", "vit": "ViT"}
_HEADS = {
    "embedding": "Model",
    "states": "Model",
    "tokens": "ForTokenClassification",
    "image": "ForImageClassification",
}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_checkpoint(folder, case):
    make = {"resnet": _resnet, "vit": _vit}.get(case.model_type, _text_model)
    folder.mkdir(parents=True, exist_ok=True)
    config, shapes = make(folder, case)
    architecture = _CLASS_NAMES[case.model_type] + _HEADS.get(case.task, "ForSequenceClassification")
    config |= {"model_type": case.model_type, "architectures": [architecture], "num_labels": CLASSES}
    write_json(folder / "config.json", config | case.config)
    _write_random(folder, shapes)
    if case.task == "embedding":
        _sentence_modules(folder)
    return folder


def write_rows(folder, case):
    rows = [{"text": text} for text in TEXTS]
    if case.task == "pairs":
        rows = [{"text": text, "text_pair": pair} for text, pair in zip(TEXTS, TEXTS[2:] * 2, strict=False)]
        rows.append({"text": TEXTS[4] + "a", "text_pair": TEXTS[4]})
    if case.task == "image":
        rows = [{"image": str(folder / f"{index}.png")} for index in range(3)]
        for row, size, mode in zip(rows, [(32, 32), (71, 45), (20, 33)], ["RGB", "RGBA", "L"], strict=True):
            coarse = np.random.RandomState(size[0]).randint(0, 256, (5, 5, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize(size, Image.NEAREST).convert(mode).save(row["image"])
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def _write_random(folder, shapes):
    tensors = {}
    for name, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        is_scale = len(shape) == 1 and name.endswith(("weight", "running_var"))
        tensors[name] = (1 + values / 8 if is_scale else values / np.sqrt(np.prod(shape[1:]) + 1)).astype(np.float32)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _module(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _transformer(layers, square, norms, wide="intermediate.dense", narrow="output.dense"):
    shapes = {}
    for layer in (f"{layers}.{index}" for index in range(DEPTH)):
        modules = [(name, WIDTH, WIDTH) for name in square] + [(name, WIDTH) for name in norms]
        for name, *shape in [*modules, (wide, WIDE, WIDTH), (narrow, WIDTH, WIDE)]:
            shapes |= _module(f"{layer}.{name}", *shape)
    return shapes


_SIZES = {"hidden_size": WIDTH, "intermediate_size": WIDE, "num_attention_heads": 2, "num_hidden_layers": DEPTH}


def _text_model(folder, case):
    kind, size = case.model_type, _write_tokenizer(folder, case) + 2
    config = _SIZES | {"type_vocab_size": 2, "pad_token_id": 0 if "bert" in (kind, kind[6:]) else 1}
    shapes = {"embeddings.word_embeddings.weight": (size, WIDTH), **_module("embeddings.LayerNorm", WIDTH)}
    shapes["embeddings.position_embeddings.weight"] = POSITIONS, WIDTH
    head = "classifier.dense", "classifier.out_proj"
    if kind == "distilbert":
        config = {"dim": WIDTH, "hidden_dim": WIDE, "n_heads": 2, "n_layers": DEPTH}
        square, norms = [f"attention.{each}_lin" for each in (*"qkv", "out")], ["sa_layer_norm", "output_layer_norm"]
        shapes |= _transformer("transformer.layer", square, norms, "ffn.lin1", "ffn.lin2")
        head = "pre_classifier", "classifier"
    elif kind == "mpnet":
        square = [f"attention.attn.{each}" for each in "qkvo"]
        shapes |= _transformer("encoder.layer", square, ["attention.LayerNorm", "output.LayerNorm"])
        shapes["encoder.relative_attention_bias.weight"] = 32, 2
    else:
        square = [f"attention.{each}" for each in ("self.query", "self.key", "self.value", "output.dense")]
        shapes |= _transformer("encoder.layer", square, ["attention.output.LayerNorm", "output.LayerNorm"])
        shapes["embeddings.token_type_embeddings.weight"] = 2, WIDTH
        head = ("bert.pooler.dense", "classifier") if kind == "bert" else head
    if case.task in ("embedding", "states"):
        shapes |= _module("pooler.dense", WIDTH, WIDTH)
    else:
        shapes = {f"{kind.removeprefix('xlm-')}.{name}": shape for name, shape in shapes.items()}
        shapes |= _module(head[1], CLASSES, WIDTH) | ({} if case.task == "tokens" else _module(head[0], WIDTH, WIDTH))
    return config | {"vocab_size": size, "max_position_embeddings": POSITIONS}, shapes


def _write_tokenizer(folder, case):
    """Gives the number of ids."""
    write_json(folder / "tokenizer_config.json", {"model_max_length": POSITIONS - 2} | case.preprocessing)
    if case.model_type == "roberta":
        merges = ["t h", "th e", "Ġ l", "a t", "Ġl at"]
        words = [*ROBERTA_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
        words += [*(each.replace(" ", "") for each in merges), "<mask>"]
        write_json(folder / "vocab.json", {word: id for id, word in enumerate(words)})
        (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8")
    elif case.model_type == "xlm-roberta":
        words = [*ROBERTA_SPECIAL, "▁", *string.ascii_letters, "▁the", "▁late", "cel", "<mask>"]
        tokenizer = Tokenizer(models.Unigram([(word, -3.0) for word in words], unk_id=3))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace("  ", " ")])
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        words = [*ROBERTA_SPECIAL, "[UNK]", *PIECES, "<mask>"] if case.model_type == "mpnet" else BERT_SPECIAL + PIECES
        (folder / "vocab.txt").write_text("\n".join([*words, ""]), "utf-8")
    return len(words)


def _sentence_modules(folder):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(kinds.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 16, "do_lower_case": False})
    modes = {f"pooling_mode_{each}": True for each in ("mean_tokens", "cls_token", "max_tokens")}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH} | modes)
    dense = {"in_features": 3 * WIDTH, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    write_json(folder / "2_Dense/config.json", dense)
    _write_random(folder / "2_Dense", _module("linear", 5, 3 * WIDTH))


def _resnet(folder, case):
    write_json(
        folder / "preprocessor_config.json", {"image_processor_type": "ConvNextImageProcessor"} | case.preprocessing
    )
    widths, depths, shapes = [8, 8, 16], [2, 1], {}

    def conv(name, inputs, outputs, kernel):
        shapes[f"resnet.{name}.convolution.weight"] = outputs, inputs, kernel, kernel
        for role in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"resnet.{name}.normalization.{role}"] = (outputs,)

    conv("embedder.embedder", 3, widths[0], 7)
    conv("encoder.stages.1.layers.0.shortcut", widths[1], widths[2], 1)
    for stage, depth in enumerate(depths):
        for place in range(depth):
            before, after = widths[stage + bool(place)], widths[stage + 1]
            convs = [(before, after, 3), (after, after, 3)]
            if case.config["layer_type"] == "bottleneck":
                convs = [(before, after // 4, 1), (after // 4, after // 4, 3), (after // 4, after, 1)]
            for index, sizes in enumerate(convs):
                conv(f"encoder.stages.{stage}.layers.{place}.layer.{index}", *sizes)
    config = {"embedding_size": widths[0], "hidden_sizes": widths[1:], "depths": depths}
    return config, shapes | _module("classifier.1", CLASSES, widths[-1])


def _vit(folder, case):
    write_json(folder / "preprocessor_config.json", case.preprocessing)
    square = [f"attention.{each}" for each in ("attention.query", "attention.key", "attention.value", "output.dense")]
    shapes = _transformer("encoder.layer", square, ["layernorm_before", "layernorm_after"])
    shapes |= _module("embeddings.patch_embeddings.projection", WIDTH, 3, 8, 8) | _module("layernorm", WIDTH)
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 5, WIDTH)}
    shapes = {f"vit.{name}": shape for name, shape in shapes.items()} | _module("classifier", CLASSES, WIDTH)
    return _SIZES | {"image_size": 16, "patch_size": 8}, shapes
