blocks:
  encoder:
    args: {input: null}
    layers:
      norm1: {op: layer_norm, input: $input}
      attended: {op: self_attention, input: norm1, heads: 4}
      mixed: {op: add, input: [$input, attended]}
      norm2: {op: layer_norm, input: mixed}
      wide: {op: fc, input: norm2, size: 512, act: gelu}
      narrow: {op: fc, input: wide, size: 128}
      result: {op: add, input: [mixed, narrow]}
inputs:
  words: {type: ids, size: 8000, sequence: true}
  label: {type: ids, size: 2}
layers:
  vectors: {op: embedding, input: words, size: 128}
  placed: {op: position_embedding, input: vectors, positions: 100}
  first: {op: encoder, input: placed}
  second: {op: encoder, input: first}
  gist: {op: pool, input: second, how: mean}
  guess: {op: fc, input: gist, size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
train: {batch_size: 32, optimizer: adam}
