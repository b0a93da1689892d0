SCORES = "all: {op: item_scores, input: x, items: y, id: id%s}\n"
BEST = "out: {op: top_k, input: all, k: 4}"

EXAMPLES = [
    "{op: in_batch_softmax, input: x, items: y, label: id, temperature: 2}",
    "{op: sampled_softmax, input: x, label: id, temperature: 2}",
    "{op: sampled_softmax, input: xs, label: words, popularity: 0.75}",
    SCORES % "",
    SCORES % ", exclude: words" + BEST,
    SCORES % ", exclude: bag" + BEST,
    "{op: top_k, input: xs, k: 9}",
    SCORES % "" + "out: {op: retrieval_metrics, input: all, label: id, k: [1, 3]}",
    "{op: group_auc, input: x, label: flag, group: id}",
    "m: {op: reshape, input: xs, shape: [3, 2]}\nout: {op: pairwise_dot, input: m}",
]
