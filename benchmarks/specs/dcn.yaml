inputs:
  numbers: {type: dense, size: 13}
  fields: {type: ids, size: 1_000_000, sequence: true}
  label: {type: ids, size: 2}
init: small_embeddings
layers:
  vectors: {op: embedding, input: fields, size: 16}
  joined: {op: from_sequence, input: vectors, length: 26}
  features: {op: concat, input: [joined, numbers]}
  crossed: {op: cross_network, input: features, depth: 3}
  hidden: {op: fc, input: crossed, size: 256, act: relu}
  deep: {op: fc, input: hidden, size: 128, act: relu}
  guess: {op: fc, input: deep, size: 1, act: sigmoid}
  cost: {op: binary_cross_entropy, input: guess, label: label}
train: {batch_size: 512, optimizer: adagrad}
