"""`python -m benchmarks.pretrained`: MiniLM beside transformers and sentence-transformers, on the CPU.

It needs those two packages and the model hub. The sentences are the definitions of the `definitions` example.
"""

import argparse
import csv
import json
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import pipeline
from benchmarks.processes import ROOT
from benchmarks.timing import print_table, speedup, spread
from converters.huggingface.command import convert_for_init
from pipeline.training import Trainer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DATA = ROOT / "specs/data/definitions.csv"
BATCH, STEPS, SENTENCES = 32, 6, 512

Task = Callable[[], object]
Row = dict[str, str]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def our_steps(folder: Path, rows: list[Row]) -> Task:
    """The example's network, with every weight trained."""
    shutil.copy(ROOT / "specs/pretrained/definitions.yaml", folder / "spec.yaml")
    train = "{batch_size: 32, shuffle: false, optimizer: {name: adamw, learning_rate: 5e-5}}"
    overrides = [f"data={{train: {json.dumps(str(write_rows(folder / 'train.jsonl', rows)))}}}", f"train={train}"]
    start = f"train.start_from={folder / 'minilm/weights.safetensors'}"
    module = pipeline.torch_module(folder / "spec.yaml", overrides=[*overrides, start])
    trainer, batches = Trainer(module.graph, module.spec.train, module.arrays()), list(module.batches())
    return lambda: [trainer.step(batch.arrays, batch.samples) for batch in batches]


def their_steps(batches: list[list[Row]], kinds: list[str]) -> Task:
    """The same network and dropout, with torch's fused attention and fused AdamW. A batch is padded to its longest."""
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    encoder = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False, attn_implementation="sdpa").train()
    head = torch.nn.Linear(encoder.config.hidden_size, len(kinds))
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], 5e-5, fused=True)
    tokens = [tokenizer([row["definition"] for row in each], padding=True, return_tensors="pt") for each in batches]
    labels = [torch.tensor([kinds.index(row["kind"]) for row in each]) for each in batches]

    def steps() -> None:
        for batch, label in zip(tokens, labels, strict=True):
            optimizer.zero_grad()
            mask = batch["attention_mask"].unsqueeze(2)
            pooled = (encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
            torch.nn.functional.cross_entropy(head(pooled), label).backward()
            optimizer.step()

    return steps


def in_batches(rows: list[Row]) -> list[list[Row]]:
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def fine_tuning_sides(folder: Path, rows: list[Row]) -> dict[str, Task]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "minilm/tokenizer.json"))
    kinds, sample = sorted({row["kind"] for row in rows}), rows[: BATCH * STEPS]
    # All rows are sorted, and batches are taken at even distances, so that they have next to no padding.
    by_length = in_batches(sorted(rows, key=lambda row: len(tokenizer.encode(row["definition"]))))
    spaced = [by_length[len(by_length) * (2 * step + 1) // (2 * STEPS)] for step in range(STEPS)]
    return {
        "transformers, padded": their_steps(in_batches(sample), kinds),
        "transformers, sorted by length": their_steps(spaced, kinds),
        "pipeline": our_steps(folder, sample),
    }


def prediction_sides(folder: Path, rows: list[Row]) -> dict[str, Task]:
    """From raw text to embeddings. Models are loaded beforehand; our sides also read the text from a file."""
    from sentence_transformers import SentenceTransformer

    from pipeline.api.engines import Engine, onnx_engine, torch_engine
    from pipeline.api.inference import BATCH_SIZE
    from pipeline.store.model import load_model

    texts = [row["definition"] for row in rows[:SENTENCES]]
    data = write_rows(folder / "texts.jsonl", [{"text": text} for text in texts])
    model, spec = SentenceTransformer(MODEL, device="cpu"), folder / "minilm/spec.yaml"

    def ours(engine: Engine) -> Task:
        return lambda: np.vstack([engine.run(each)["embedding"] for each in engine.interface.read(data, BATCH_SIZE)])

    sides = {
        "sentence-transformers, padded": lambda: np.vstack(
            [model.encode(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
        ),
        "sentence-transformers, sorted by length": lambda: model.encode(texts, batch_size=BATCH),
        "pipeline, torch": ours(torch_engine(load_model(spec), "cpu")),
        "pipeline, onnxruntime": ours(onnx_engine(spec, "cpu", (), None)),
    }
    wanted = model.encode(texts[:BATCH])
    for name in list(sides)[2:]:
        np.testing.assert_allclose(np.asarray(sides[name]())[:BATCH], wanted, atol=1e-4)
    return sides


def report(title: str, sides: dict[str, Task], items: int, runs: int) -> None:
    """The sides take turns, after a warm-up. The first two are the baselines."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(runs + 1):
        for name, task in sides.items():
            start = time.perf_counter()
            task()
            times[name].append(1000 * (time.perf_counter() - start) / items)
    padded, by_length, *_ = (each[1:] for each in times.values())
    rows = [
        [name, spread(each[1:]), speedup([padded], each[1:]), speedup([by_length], each[1:])]
        for name, each in times.items()
    ]
    print_table([title, "ms", "against padded", "against sorted"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("--part", choices=["steps", "predict"], action="append", help="by default, both")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with DATA.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} CPU threads. Median (range) of {given.runs} runs.\n")
    with tempfile.TemporaryDirectory() as name:
        folder, parts = Path(name), given.part or ["steps", "predict"]
        convert_for_init(MODEL, folder / "minilm")
        if "steps" in parts:
            report(f"a step of {BATCH} sentences", fine_tuning_sides(folder, rows), STEPS, given.runs)
        if "predict" in parts:
            report("embedding a sentence", prediction_sides(folder, rows), SENTENCES, given.runs)


if __name__ == "__main__":
    main()
