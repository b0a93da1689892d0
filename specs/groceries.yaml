version: 1
description: Which products will a household buy next? Two towers, for its history and for the product.

vars: {size: 64, recent: 60, temperature: 0.15, dropout: 0.2}

inputs:
  item: {type: ids, vocabulary: auto}
  category: {type: ids, vocabulary: auto}
  recent: {type: ids, from: item, history: $recent, vocabulary: {of: item}}

init: small_embeddings
layers:
  steps: {op: embedding, input: recent, size: $size, weight: items}
  taste: {op: pool, input: steps, how: mean, bias: true, dropout: $dropout}
  user_vector: {op: normalize, input: taste}

  identity: {op: embedding, input: item, size: $size, weight: items}
  kind: {op: embedding, input: category, size: $size}
  product: {op: add, input: [identity, kind]}
  item_vector: {op: normalize, input: product}

  cost: {op: in_batch_softmax, input: user_vector, items: item_vector, label: item, temperature: $temperature}
  # Households buy the same things again. To recommend only new ones, add `exclude: recent`.
  scores: {op: item_scores, input: user_vector, items: item_vector, id: item}
  ranks: {op: retrieval_metrics, input: scores, label: item, k: [10, 50]}
  best: {op: top_k, input: scores, k: 10, scores: score}

outputs: [best, score]

data:
  train: data/groceries.parquet
  series: {time: time, group: user}
  validation: {last: 2}
  test: {last: 5}

train:
  epochs: 3
  batch_size: 512
  optimizer: {name: adam, learning_rate: 2e-3}
  monitor: ranks.recall_50
  keep: best
