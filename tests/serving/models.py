"""Small models with random weights, and rows for them."""

import json
import textwrap

import numpy as np

from pipeline.api.engines import torch_engine
from pipeline.compiler.checker import check
from pipeline.compiler.spec import load_spec
from pipeline.data import fit_encoders
from pipeline.runtime.answers import to_json, to_rows
from pipeline.store.model import Model
from pipeline.store.weights import write_tensors
from tests.support.engines import random_weights
from tests.support.rows import random_rows

# Every kind of input, read as it is, and every kind of output.
PLAIN = """
inputs:
  x: {type: dense, size: 20}
  id: {type: ids, size: 50}
  bag: {type: sparse, size: 40}
  amounts: {type: sparse, size: 9, values: true}
  words: {type: ids, size: 30, sequence: true}
  marks: {type: dense, size: 2, sequence: true}
  text: {type: ids, size: 6, sequence: nested}
layers:
  vectors: {op: embedding, input: words, size: 16}
  steps: {op: fc, input: [vectors, marks], size: 16}
  states: {op: lstm, input: steps, size: 16, peepholes: true}
  last: {op: pool, input: states, how: last}
  hidden: {op: fc, input: [x, id, bag, amounts, last], size: 16, act: tanh}
  guess: {op: fc, input: hidden, size: 3, act: softmax}
  best: {op: argmax, input: guess}
  nested: {op: embedding, input: text, size: 2}
  joined: {op: concat, input: [bag, amounts]}
outputs: [guess, best, states, nested, joined]
"""

# Every kind of raw column.
RAW = """
inputs:
  numbers: {type: dense, from: [distance, month], standardize: true, fill: mean}
  season: {type: ids, from: month, vocabulary: auto}
  band: {type: ids, from: distance, buckets: [100, 500], fill: 0}
  city: {type: sparse, vocabulary: auto}
  tail: {type: ids, hash: 97}
  when: {type: sparse, date: [weekday, hour]}
  note: {type: ids, sequence: true, tokenize: words, vocabulary: auto}
  mood: {type: ids, classes: auto}
layers:
  vectors: {op: embedding, input: note, size: 4}
  states: {op: gru, input: vectors, size: 4}
  last: {op: pool, input: states, how: last}
  guess: {op: fc, input: [numbers, season, band, city, tail, when, last], size: 3, act: softmax}
  cost: {op: cross_entropy, input: guess, label: mood}
data: {train: rows.jsonl}
"""
MOODS = ["=cross", "calm", "fröhlich"]


def raw_rows(count=30):
    cities, notes = ["Zürich", "東京", "NA", "=1+1", None], ["Größe, ÜBER alles", "", "on time 🙂", "late late again"]
    return [
        {
            "key": f"00{row}",
            "distance": None if row % 7 == 3 else 37.5 * row,
            "month": 1 + row % 12,
            "city": cities[row % 5],
            "tail": f"N{row}é",
            "when": f"2024-02-{1 + row % 28:02}T{row % 24:02}:30",
            "note": notes[row % 4],
            "mood": MOODS[row % 3],
        }
        for row in range(count)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_model(folder, text, rows=None, scale=1.0):
    """Writes spec.yaml, its weights, and rows.jsonl, which by default holds random rows."""
    folder.mkdir(exist_ok=True)
    (folder / "spec.yaml").write_text(textwrap.dedent(text) + "weights: weights.safetensors\n")
    spec = load_spec(folder / "spec.yaml")
    write_rows(folder / "rows.jsonl", rows or random_rows(check(spec), 12, np.random.default_rng(0)))
    encoders = fit_encoders(spec)
    graph = check(spec, encoders.sizes)
    weights = {name: array * np.float32(scale) for name, array in random_weights(graph).items()}
    write_tensors(folder / "weights.safetensors", weights)
    return Model(spec, graph, weights, encoders)


def as_json(rows):
    return json.loads(to_json(list(rows)))


def torch_answers(model, data):
    engine = torch_engine(model, "cpu")
    return as_json(
        row for rows in engine.interface.read(data, 256) for row in to_rows(engine.outputs, engine.run(rows))
    )


def assert_same(got, want, tolerance=1e-4):
    """JSON values, with numbers nearly equal."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list):
        assert len(got) == len(want)
        for a, b in zip(got, want, strict=True):
            assert_same(a, b, tolerance)
    elif isinstance(want, float):
        assert abs(got - want) <= tolerance * (1 + abs(want))
    else:
        assert got == want
