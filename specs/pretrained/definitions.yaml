# First:  pipeline convert --from huggingface sentence-transformers/all-MiniLM-L6-v2 -o specs/pretrained/minilm
version: 1
description: Tells from its definition whether a noun is an animal, a food, a place and so on. Fine-tunes MiniLM.
imports: minilm/spec.yaml

inputs:
  definition: {type: ids, sequence: true, tokenizer: minilm/tokenizer.json, max_length: 256}
  kind: {type: ids, classes: auto}

layers:
  bert: {op: bert, input: definition}
  summary: {op: pool, input: bert, how: mean}
  guess: {op: fc, input: summary, size: {of: kind}, act: softmax}
  cost: {op: cross_entropy, input: guess, label: kind}
  accuracy: {op: accuracy, input: guess, label: kind}

data: {train: ../data/definitions.csv, validation: 0.15}

train:
  epochs: 1
  batch_size: 32
  start_from: {weights: minilm/weights.safetensors, only: bert.*}
  optimizer: {name: adamw, learning_rate: 2e-3}
  schedule: {name: linear, warmup: 20}
  weights:
    bert.*: {learning_rate: 0.05}
    bert.words: {frozen: true}
