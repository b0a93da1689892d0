version: 1

inputs:
  numbers: {type: dense, from: [price], fill: mean, standardize: true}
  size: {type: ids, vocabulary: auto}
  shop: {type: ids, hash: 31}
  day: {type: sparse, date: [month]}
  late: {type: ids, classes: auto}

layers:
  guess: {op: fc, input: [numbers, size, shop, day], size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: late}

data: {train: ../rows.csv, missing: "?"}
train: {epochs: 5, optimizer: {name: adam, learning_rate: 0.1}}
