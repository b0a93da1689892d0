description: Tables

blocks:
  number_embeddings:
    description: |
      A learned vector for each number: the sum of `piecewise_linear` and `periodic`. It is `[members, features, size]`.
    args:
      input: null  # Numbers from 0 to 1, as an input with `quantiles` gives. It may be a list.
      size: 4  # The length of each number's vector.
      bins: 32  # The number of linear pieces.
      waves: 4  # The number of cosines.
      members: 1  # The number of independent copies.
      bins_rate: 1  # A factor on the learning rate of the linear pieces. With less, the vectors stay smoother.
    layers:
      joined: {op: concat, input: $input}
      centred: {op: scale, input: joined, by: 2, plus: -1}
      smooth: {op: periodic, input: centred, size: $size, waves: $waves, members: $members, frequency: {init: {std: 1}}}
      sharp: {op: piecewise_linear, input: joined, size: $size, bins: $bins, members: $members,
        weight: {learning_rate: $bins_rate}}
      sum: {op: add, input: [smooth, sharp]}

  table_members:
    description: |
      Several multilayer perceptrons of one design, as a group for `ensemble`. It is `[members, size]`.

      Each has its own `number_embeddings`, and learns a scale for each feature under an L1 penalty.
    args:
      input: null  # A list of the inputs to read as they are: scaled numbers, categories and words.
      embed: []  # A list of the inputs for `number_embeddings`.
      size: null  # The length of each member's answer.
      members: 6  # The number of networks.
      hidden: 128  # The width of the hidden layers.
      depth: 2  # The number of hidden layers.
      act: relu  # Their activation.
      dropout: 0.1  # Their dropout.
      l1: 1e-3  # The penalty on the features' scales. With more, fewer features are used.
      bins_rate: 1  # As for `number_embeddings`.
    layers:
      if_embedded:
        for: {_: 1..$(int(len(embed) > 0))}
        do:
          numbers: {op: number_embeddings, input: $embed, bins_rate: $bins_rate, members: $members}
      hidden_1:
        op: member_fc
        input:
          - {for: {_: 1..$(int(len(embed) > 0))}, do: numbers}
          - {for: {each: $input}, do: $each}
        size: $hidden
        members: $members
        feature_scale: {l1: $l1, l2: 0, learning_rate: 6}
        act: $act
        dropout: $dropout
      deeper:
        for: {i: 2..$depth}
        do:
          hidden_$i: {op: member_fc, input: hidden_$(i - 1), size: $hidden, members: $members, act: $act, dropout: $dropout}
      answers: {op: member_fc, input: hidden_$depth, size: $size, members: $members}

  table_ensemble:
    description: |
      An `ensemble` of groups of `table_members`, each group with settings of its own. See [tables.md](tables.md).
    args:
      input: null  # A list of the inputs to read as they are: scaled numbers, categories and words.
      embed: []  # A list of the inputs for `number_embeddings`.
      size: null  # The number of classes, or of values to predict.
      act: identity  # `softmax` for classes.
      by: 1  # A factor on the answers: the target's standard deviation.
      plus: 0  # Added after that: the target's mean.
      folds: 6  # The number of members in each group.
      hidden: 128  # The width of the hidden layers.
      groups:  # For each group, these five settings of `table_members`.
        - {l1: 1e-3, depth: 2, act: silu, dropout: 0.15, bins_rate: 0.3}
        - {l1: 1.5e-4, depth: 3, act: relu, dropout: 0.15, bins_rate: 0.3}
        - {l1: 1e-5, depth: 3, act: relu, dropout: 0.05, bins_rate: 1}
    layers:
      each_group:
        for: {i: 1..$(len(groups)), group: $groups}
        do:
          members_$i:
            op: table_members
            input: $input
            embed: $embed
            size: $size
            members: $folds
            hidden: $hidden
            l1: $(group.l1)
            depth: $(group.depth)
            act: $(group.act)
            dropout: $(group.dropout)
            bins_rate: $(group.bins_rate)
          group_$i: {op: scale, input: members_$i, by: $by, plus: $plus}
      mean: {op: ensemble, input: [{for: {i: 1..$(len(groups))}, do: group_$i}], act: $act}
