def walk(options, *layers, then=""):
    """A step network called `walk`, and perhaps a layer after it."""
    return f"walk: {{op: step_network, {options}, layers: {{{', '.join(layers)}}}}}\n{then}"


def search(options, *layers):
    return f"{{op: beam_search, word: word, start: 0, end: 1, {options}, layers: {{{', '.join(layers)}}}}}"


STATE = "state: {op: fc, input: [step, before], size: 6, act: tanh}"
CHOICE = "choice: {op: fc, input: state, size: 6, act: softmax}"
# Without a memory, phrases that are made of the same pairs of ids would tie.
REMEMBERS = "memories: {before: state}"
GENERATES = "state: {op: fc, input: [word, x, before], size: 6, act: tanh}"
INNER = (
    "inner: {op: step_network, each: {step: sentence}, memories: {before: {previous: state, boot: so_far}}, "
    f"layers: {{{STATE}}}}}"
)

EXAMPLES = [
    walk("each: {step: xs}, memories: {before: state}", STATE),
    walk("each: {step: bags}, reverse: true, memories: {before: {previous: state, boot: x}}", STATE, CHOICE),
    walk("each: {step: words}, memories: {before: {previous: state, boot_bias: true, boot_act: tanh}}", STATE),
    walk("each: {step: xs}", "out: {op: fc, input: [step, x, bag], size: 2}"),
    walk(
        "each: {step: words}, reverse: true, memories: {one_back: {previous: step, boot_id: 2}, two_back: "
        "{previous: one_back, boot_id: 3}}",
        "out: {op: concat, input: [one_back, two_back]}",
    ),
    walk(
        "each: {step: xs, tag: words}, memories: {before: state}",
        STATE,
        CHOICE,
        "cost: {op: cross_entropy, input: choice, label: tag}",
        then="out: {op: concat, input: [cost, before, walk]}",
    ),
    walk(
        "each: {step: xs}, memories: {guessed: {previous: best, size: 6, boot_id: 0}}",
        "state: {op: fc, input: [step, guessed], size: 6}",
        "best: {op: argmax, input: state}",
        then="out: {op: fc, input: [state, best], size: 2}",
    ),
    walk(
        "each: {step: words}, memories: {h: hidden, c: cell}",
        "context: {op: attention, query: h, input: ys, score: additive, alignment: shares}",
        "hidden: {op: lstm_cell, input: [step, context, x, h], cell: c, new_cell: cell, size: 6, peepholes: true}",
        then="out: {op: activation, input: shares, act: square}",
    ),
    walk(
        "each: {step: xs}, memories: {slots: {previous: written, boot: ys}}",
        "spread: {op: expand, input: step, like: slots}",
        "written: {op: fc, input: [slots, spread, ys], size: 6, act: tanh}",
        "read: {op: pool, input: written, how: max}",
    ),
    walk(
        "each: {sentence: xss}, reverse: true, memories: {so_far: {previous: last, size: 6}}",
        INNER,
        "last: {op: pool, input: inner, how: last}",
        then="out: {op: add, input: [state, xss]}",
    ),
    walk(
        "each: {sentence: xss}, memories: {earlier: {previous: sentence, boot: xs}}",
        "read: {op: gru, input: earlier, size: 6}",
        "out: {op: attention, query: sentence, input: read}",
    ),
    walk("each: {sentence: text}", "out: {op: lstm, input: sentence, size: 2}"),
    "{op: gru_cell, input: [x, id], state: y, size: 6}",
    "g: {op: fc, input: xs, size: 18}\n"
    "out: {op: gru_cell, input: g, state: ys, size: 6, projected: true, gate_order: urc, reset: before}",
    "g: {op: fc, input: x, size: 24}\n"
    "out: {op: lstm_cell, input: g, cell: y, size: 6, projected: true, gate_order: cifo}",
    search(
        "beam: 3, max_length: 5, memories: {before: {previous: state, boot: x}}",
        "step: {op: attention, query: before, input: xs}",
        "state: {op: fc, input: [word, step, before], size: 6, act: tanh}",
        CHOICE,
    ),
    search(f"beam: 8, results: 7, max_length: 3, drop_finished: true, {REMEMBERS}", GENERATES, CHOICE),
    search("beam: 1, max_length: 4, like: bag, logits: true", "scores: {op: fc, input: word, size: 6}"),
    walk(
        "each: {step: xs}",
        "said: " + search(f"beam: 2, max_length: 3, {REMEMBERS}", GENERATES.replace("x,", "step,"), CHOICE),
    ),
    "{op: attention, query: x, input: xs}",
    "{op: attention, query: x, input: xs, keys: ys, heads: 2, weight: true}",
    "{op: attention, query: xs, input: ys, heads: 3}",
    "{op: attention, query: xs, input: ys, heads: 2, score: additive, scale: 2}",
    "{op: attention, query: xs, input: xss, score: additive}",
    "{op: self_attention, input: xs, heads: 2}",
    "{op: self_attention, input: xss, size: 4, causal: true, bias: false, attention_dropout: 0.5}",
    "{op: layer_norm, input: xs}",
    "{op: layer_norm, input: image, bias: false}",
    "{op: position_embedding, input: xs}",
    "{op: position_embedding, input: xss, positions: 3}",
    "{op: self_attention, input: xs, heads: 2, relative_buckets: 8, max_distance: 4}",
    "found: {op: embedding, input: words, size: 4}\n"
    "out: {op: position_embedding, input: found, positions: 5, ids: words, padding_id: 1}",
    "{op: class_token, input: xs}",
    "{op: class_token, input: xss, level: inner}",
]
