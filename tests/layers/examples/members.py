MEMBERS = "m: {op: member_fc, input: x, size: 3, members: 2}\n"
GROUPS = MEMBERS + "n: {op: member_fc, input: y, size: 3, members: 2}\n"

EXAMPLES = [
    "{op: member_fc, input: [x, amounts, id, image], size: 3, members: 2, feature_scale: true, act: silu}",
    "{op: member_fc, input: [xs, bags], size: 3, members: 4, bias: false, dropout: 0.5}",
    "inputs:\n  wide: {type: sparse, size: 1030}\nlayers:\n  out: {op: member_fc, input: wide, size: 1, members: 2}",
    "{op: piecewise_linear, input: x, size: 2, bins: 3, members: 2}",
    "{op: periodic, input: xs, size: 2, waves: 3, members: 2}",
    MEMBERS + "out: {op: ensemble, input: m}",
    GROUPS + "out: {op: ensemble, input: [m, n], act: softmax}",
]
