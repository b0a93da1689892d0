WINDOW = (
    "window: {op: to_sequence, input: x}\nfuture: {op: to_sequence, input: y}\nlevel: {op: moments, input: window}\n"
)
PAIRS = WINDOW + "scores: {op: fc, input: window, size: 2}\n"
QUANTILES = WINDOW + "scores: {op: fc, input: window, size: 3}\nq: {op: quantiles, input: scores, moments: level}\n"

EXAMPLES = [
    "level: {op: moments, input: xs}\nout: {op: standardize, input: xs, moments: level}",
    WINDOW + "out: {op: standardize, input: y, moments: level, undo: true}",
    "steps: {op: to_sequence, input: x, width: 2}\nout: {op: mix_steps, input: steps, length: 5, act: tanh}",
    "steps: {op: to_sequence, input: x, width: 2}\nout: {op: mix_steps, input: steps, bias: false}",
    "{op: quantiles, input: xs, levels: [0.1, 0.2, 0.4, 0.5, 0.8, 0.9], calibrate: true}",
    QUANTILES + "out: {op: quantile_loss, input: q, label: future}",
    "guess: {op: fc, input: x, size: 1}\nout: {op: quantile_loss, input: guess, label: one, levels: 0.9}",
    PAIRS + "p: {op: gaussian, input: scores, moments: level}\nout: {op: gaussian_nll, input: p, label: future}",
    PAIRS + "p: {op: negative_binomial, input: scores, moments: level}\n"
    "counts: {op: activation, input: future, act: abs}\nout: {op: negative_binomial_nll, input: p, label: counts}",
    QUANTILES + "out: {op: forecast_error, input: q, label: future, history: window, season: 2}",
]
