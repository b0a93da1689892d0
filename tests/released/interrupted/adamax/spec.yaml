version: 1

inputs:
  x: {type: dense, size: 3}
  bag: {type: sparse, size: 12}
  label: {type: ids, size: 2}

layers:
  bagged: {op: fc, input: bag, size: 2, weight: {update: lazy}}
  tower_1: {op: fc, input: x, size: 2, act: tanh}
  tower_2: {op: fc, input: x, size: 2, act: tanh}
  tower_3: {op: fc, input: x, size: 2, act: tanh}
  scaled: {op: affine, input: bagged}
  guess: {op: fc, input: [scaled, tower_1, tower_2, tower_3], size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}

data: {train: /tmp/project/rows.jsonl, validation: 0.25}
train: {epochs: 3, batch_size: 4, optimizer: {name: adamax, learning_rate: 0.05, clip_norm: 0.3}, schedule: cosine}
