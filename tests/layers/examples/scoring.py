SOFTMAX = "p: {op: fc, input: x, size: 6, act: softmax}\nout: "
SIGMOID = "p: {op: fc, input: x, size: 1, act: sigmoid}\nout: "
RATES = "p: {op: fc, input: xs, size: 6, act: softplus}\nn: {op: activation, input: ys, act: square}\nout: "

EXAMPLES = [
    SOFTMAX + "{op: focal_loss, input: p, label: id}",
    SIGMOID + "{op: focal_loss, input: p, label: flag, gamma: 0.5}",
    "{op: absolute_error, input: xs, label: ys}",
    RATES + "{op: poisson_loss, input: p, label: n}",
    "{op: pr_auc, input: one, label: flag}",
    SOFTMAX + "{op: brier, input: p, label: id}",
    SOFTMAX + "{op: calibrate, input: p, label: id}",
    SIGMOID + "{op: calibrate, input: p, label: flag}",
    SIGMOID + "{op: threshold, input: p, label: flag}",
]
