inputs:
  history: {type: dense, size: 56}
  past: {type: dense, size: $(56 * 23)}
  future: {type: dense, size: $(14 * 23)}
  target: {type: dense, size: 14}
  series: {type: ids, size: 20}
layers:
  values: {op: to_sequence, input: history}
  past_steps: {op: to_sequence, input: past, width: 23}
  future_steps: {op: to_sequence, input: future, width: 23}
  labels: {op: to_sequence, input: target}
  level: {op: moments, input: values}
  scaled: {op: standardize, input: values, moments: level}
  features: {op: concat, input: [scaled, past_steps]}
  context: {op: fc, input: features, size: 16, act: relu}
  steps: {op: concat, input: [scaled, context]}
  identity: {op: embedding, input: series, size: 8}
  mixer: {op: tsmixer, history: steps, known: [future_steps], static: [identity], horizon: 14}
  scores: {op: fc, input: mixer, size: 3}
  forecast: {op: quantiles, input: scores, moments: level}
  cost: {op: quantile_loss, input: forecast, label: labels}
  flat: {op: from_sequence, input: forecast}
outputs: [flat]
train: {batch_size: 128, optimizer: adam}
