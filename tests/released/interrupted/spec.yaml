inputs:
  x: {type: dense, size: 3}
  bag: {type: sparse, size: 12}
  label: {type: ids, size: 2}
layers:
  bagged: {op: fc, input: bag, size: 2, weight: {update: lazy}}
  towers:
    for: {n: 1..3}
    do:
      tower_$n: {op: fc, input: x, size: 2, act: tanh}
  scaled: {op: affine, input: bagged}
  guess: {op: fc, input: [scaled, tower_1, tower_2, tower_3], size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
data: {train: rows.jsonl, validation: 0.25}
train: {epochs: 3, batch_size: 4}
