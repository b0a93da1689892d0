version: 1
description: Which films will a user rate next? `python -m benchmarks.movielens` supplies the data.

vars: {size: 64, spans: [5, 40], temperature: 0.12, dropout: 0.4}

inputs:
  item: {type: ids, vocabulary: auto}
  category: {type: sparse, vocabulary: auto, split: "|"}
  histories:
    for: {n: $spans}
    do:
      last_$n: {type: ids, from: item, history: $n, vocabulary: {of: item}}
  seen: {type: ids, from: item, history: 5000, vocabulary: {of: item}}

init: small_embeddings
layers:
  means:
    for: {n: $spans}
    do:
      steps_$n: {op: embedding, input: last_$n, size: $size, weight: history}
      mean_$n: {op: pool, input: steps_$n, how: mean}
  taste: {op: add, input: [{for: {n: $spans}, do: mean_$n}], bias: true, dropout: $dropout}
  user_vector: {op: normalize, input: taste}

  identity: {op: embedding, input: item, size: $size}
  kind: {op: embedding, input: category, size: $size}
  product: {op: add, input: [identity, kind]}
  item_vector: {op: normalize, input: product}

  cost: {op: in_batch_softmax, input: user_vector, items: item_vector, label: item, temperature: $temperature}
  scores: {op: item_scores, input: user_vector, items: item_vector, id: item, exclude: seen}
  ranks: {op: retrieval_metrics, input: scores, label: item, k: [10, 50]}
  best: {op: top_k, input: scores, k: 10, scores: score}

outputs: [best, score]

data:
  series: {time: time, group: user}
  test: {last: 5}

train:
  epochs: 5
  batch_size: 512
  optimizer: {name: adam, learning_rate: 2e-3}
