"""A forecaster without weights, whose answers can be worked out by hand."""

from pathlib import Path

# The median of a step is the last value, plus the step's `promo` and its day of the month.
# The band reaches 20 each way.
SPEC = """
inputs:
  history: {type: dense, from: sales, window: 3}
  future: {type: dense, from: sales, window: 2, ahead: 2}
  promo: {type: dense, window: 2, ahead: 2}
  day: {type: dense, from: date, date: day, window: 2, ahead: 2}
layers:
  last: {op: pool, input: history, how: last}
  repeated: {op: expand, input: last, like: promo}
  median: {op: add, input: [repeated, promo, day]}
  gap: {op: scale, input: median, by: 0, plus: 20}
  scores: {op: concat, input: [median, gap, gap]}
  forecast: {op: quantiles, input: scores}
  cost: {op: quantile_loss, input: forecast, label: future}
data:
  train: history.csv
  series: {time: date, group: shop, every: 1d}
"""
PAST = """shop,date,sales,promo
b,2024-02-28,300,0
a,2024-02-27,10,0
a,2024-02-28,20,0
b,2024-02-26,100,0
b,2024-02-27,200,0
a,2024-02-29,30,0
"""
LATER = "a,2024-03-01,,1000\na,2024-03-02,,2000\nb,2024-02-29,,3000\nb,2024-03-01,,4000\n"
FORECASTS = [
    {"shop": shop, "date": date, "horizon": horizon, "p10": median - 20, "p50": median, "p90": median + 20}
    for shop, date, horizon, median in [
        ("a", "2024-03-01", 1, 1031),
        ("a", "2024-03-02", 2, 2032),
        ("b", "2024-02-29", 1, 3329),
        ("b", "2024-03-01", 2, 4301),
    ]
]

# Repeats the last value of one series.
NAIVE = """
inputs:
  history: {type: dense, from: y, window: 2}
  future: {type: dense, from: y, window: 2, ahead: 2}
layers:
  last: {op: pool, input: history, how: last}
  forecast: {op: repeat, input: last, times: 2}
  flat: {op: from_sequence, input: future}
  cost: {op: squared_error, input: forecast, label: flat}
data:
  train: history.csv
  series: {time: t, every: 1}
"""


def write(spec=SPEC, history=PAST + LATER, folder=Path()):
    (folder / "spec.yaml").write_text(spec)
    (folder / "history.csv").write_text(history)
