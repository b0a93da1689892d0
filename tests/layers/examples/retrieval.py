EXAMPLES = [
    "m: {op: reshape, input: xs, shape: [3, 2]}\nout: {op: pairwise_dot, input: m}",
]
