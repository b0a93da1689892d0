version: 1
description: The riders of 20 stations in each of the next 14 days, as quantiles, from the last 56 days. A TSMixer.

vars: {window: 56, horizon: 14, hidden: 32, dropout: 0.0}

inputs:
  history: {type: dense, from: riders, window: $window}
  target: {type: dense, from: riders, window: $horizon, ahead: $horizon}
  numbers: {type: dense, from: [holiday, temp], standardize: true, window: $window}
  calendar: {type: sparse, from: date, date: [weekday, month], window: $window}
  # Known in advance. A forecast needs the future values of these columns; it works out the dates.
  numbers_ahead: {type: dense, from: [holiday, temp], standardize: true, window: $horizon, ahead: $horizon}
  calendar_ahead: {type: sparse, from: date, date: [weekday, month], window: $horizon, ahead: $horizon}
  series: {type: sparse, from: [station], vocabulary: auto}

layers:
  # Each window is scaled by its own mean and deviation, which the forecast gets back.
  level: {op: moments, input: history}
  scaled: {op: standardize, input: history, moments: level}
  one_hot_calendar: {op: to_dense, input: calendar}
  one_hot_calendar_ahead: {op: to_dense, input: calendar_ahead}
  features: {op: concat, input: [scaled, numbers, one_hot_calendar]}
  context: {op: fc, input: features, size: 16, act: relu}
  steps: {op: concat, input: [scaled, context]}
  identity: {op: embedding, input: series, size: 8, weight: {init: {std: 0.1}}}
  mixer:
    op: tsmixer
    history: steps
    known: [numbers_ahead, one_hot_calendar_ahead]
    static: [identity]
    horizon: $horizon
    size: $hidden
    dropout: $dropout
  scores: {op: fc, input: mixer, size: 3}
  forecast: {op: quantiles, input: scores, moments: level, levels: [0.1, 0.5, 0.9], calibrate: true}
  cost: {op: quantile_loss, input: forecast, label: target}
  error: {op: forecast_error, input: forecast, label: target, history: history, season: 7}

data:
  train: data/chicago.csv.gz
  # The year before the test period. It picks the weights, and calibrates the band.
  validation: 0.22
  test: {start: "2016-01-01"}
  series: {time: date, group: station, every: 1d}

train:
  epochs: 6
  batch_size: 128
  optimizer: {name: adam, learning_rate: 3e-3}
  schedule: cosine
  keep: best
