"""A layer that pads, a metric and an encoder, written against `pipeline.extend` alone."""

import numpy as np

from pipeline.extend import PURE, Encoder, Layer, Metric, Ref, Tally, Value, dense, flat, from_padded, ratio, to_padded


class RunningSum(Layer, op="running_sum", traits=PURE):
    """At each step, the sum of the steps so far."""

    input: Ref

    def infer(self, scope, input):
        scope.require_sequence(input)
        scope.require_dense(input)
        return dense(input.size, levels=input.levels)

    def forward(self, ops, weights, input):
        lengths = input.lengths[-1]
        padded, _ = to_padded(ops, flat(ops, input), lengths)
        return input.with_data(from_padded(ops, ops.cumsum(padded, 1), lengths, [input.type.size]))


class MeanSquare(Metric, op="mean_square", goal="min"):
    input: Ref

    def check(self, scope, input):
        scope.require_dense(input)

    def tally(self, input):
        return Tally([np.square(input.data).sum(), input.data.size])

    def result(self, tally):
        return ratio(*tally.totals)


class Percent(Encoder):
    """Reads 50 as 0.5."""

    @property
    def columns(self):
        return self.columns_as("number")

    def encode(self, ops, raw):
        return Value(self.type, ops.unsqueeze(raw[0].data / 100, 1), raw[0].lengths)
