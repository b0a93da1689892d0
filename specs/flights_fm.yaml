version: 1
description: Will a flight arrive over 15 minutes late? A factorization machine, and an LSTM over its airport's last hours.

vars: {factors: 8, hidden: 32}

inputs:
  month: {type: sparse, vocabulary: auto}
  hour: {type: sparse, vocabulary: auto}
  carrier: {type: sparse, vocabulary: auto}
  origin: {type: sparse, vocabulary: auto}
  dest: {type: sparse, vocabulary: auto}
  tail: {type: sparse, from: tailnum, vocabulary: {min_count: 20}}
  recent: {type: dense, sequence: true, from: [recent_departures, recent_delay], log: true, standardize: true}
  seats: {type: dense, clip: [50, 200], fill: median}
  late: {type: ids, from: arr_delay, buckets: [16], classes: [on time, late]}

layers:
  features: {op: concat, input: [month, hour, carrier, origin, dest, tail]}
  pairs: {op: factorization_machine, input: features, factors: $factors}
  linear: {op: fc, input: features, size: 1}
  states: {op: lstm, input: recent, size: $hidden}
  airport: {op: pool, input: states, how: last}
  joined: {op: concat, input: [pairs, linear, airport]}
  normal: {op: batch_norm, input: joined}
  chance: {op: fc, input: normal, size: 2, act: softmax}
  # Each flight's loss is weighted by its seats, since a mistake about a larger aircraft concerns more people.
  weight: {op: scale, input: seats, by: 0.0075}
  cost: {op: cross_entropy, input: chance, label: late, sample_weight: weight}
  auc: {op: auc, input: chance, label: late}

data:
  train: data/flights.parquet
  validation: {where: {day: [3, 13, 23]}}
  test: {where: {day: [5, 10, 15, 20, 25, 30]}}

train: {epochs: 2, batch_size: 256, optimizer: {name: adam, learning_rate: 2e-3}}
