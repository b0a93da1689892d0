description: Recommenders

blocks:
  cross_network:
    description: |
      The cross layers of DCN V2 (Wang et al., 2021): `x = x0 * fc(x) + x`, `depth` times, where `x0` is the input.
    args:
      input: null  # One dense vector, such as all embeddings and numbers side by side.
      depth: 3  # The number of cross layers.
      rank: 0  # If not 0, each matrix is a product of two of this rank.
    layers:
      x_0: {op: reshape, input: $input, shape: -1}
      stack:
        for: {i: 1..$depth}
        do:
          low_rank:
            for: {_: 1..$(int(rank != 0))}
            do:
              narrow_$i: {op: fc, input: x_$(i - 1), size: $rank, bias: false}
          linear_$i:
            op: fc
            input: $('narrow' if rank else 'x')_$(i if rank else i - 1)
            size: {of: $input}
          crossed_$i: {op: multiply, input: [x_0, linear_$i]}
          x_$i: {op: add, input: [crossed_$i, x_$(i - 1)]}

  deepfm:
    description: |
      DeepFM (Guo et al., 2017): the sum of a linear model, a factorization machine and an MLP, which share the fields'
      embeddings. The result is one value.
    args:
      input: null  # An id for each field: an input with `type: ids`, `sequence: true` and several columns.
      numbers: []  # Dense inputs, which the MLP reads too.
      size: 16  # The length of each embedding.
      hidden: [256, 128]  # The widths of the MLP's ReLU layers.
      dropout: 0.0  # Dropout on those layers.
      act: sigmoid  # The activation of the result.
    layers:
      vectors: {op: embedding, input: $input, size: $size, weight: {init: {std: 0.01}}}
      effects: {op: embedding, input: $input, size: 1, weight: {init: 0}}
      linear: {op: pool, input: effects, how: sum}
      # The sum over pairs is half of (the square of the sum, less the sum of the squares).
      square_of_sum: {op: pool, input: vectors, how: sum, act: square}
      squares: {op: activation, input: vectors, act: square}
      sum_of_squares: {op: pool, input: squares, how: sum}
      negated: {op: scale, input: sum_of_squares, by: -1}
      difference: {op: add, input: [square_of_sum, negated]}
      twice_pairs: {op: reduce, input: difference, how: sum}
      pairs: {op: scale, input: twice_pairs, by: 0.5}
      fields: {op: from_sequence, input: vectors}
      hidden_0: {op: concat, input: [fields, {for: {each: $numbers}, do: $each}]}
      stack:
        for: {i: 1..$(len(hidden)), width: $hidden}
        do:
          hidden_$i: {op: fc, input: hidden_$(i - 1), size: $width, act: relu, dropout: $dropout}
      deep: {op: fc, input: hidden_$(len(hidden)), size: 1}
      result: {op: add, input: [linear, pairs, deep], act: $act}

  dlrm_interaction:
    description: |
      The interaction of DLRM (Naumov et al., 2019): the dense vector, followed by the dot product of every pair among it
      and the fields' embeddings.
    args:
      input: null  # The bottom MLP's result, which has the size of an embedding.
      fields: null  # The embeddings, as a sequence of fixed length.
    layers:
      embeddings: {op: from_sequence, input: $fields}
      rows: {op: concat, input: [$input, embeddings]}
      matrix: {op: reshape, input: rows, shape: [-1, {of: $fields}]}
      products: {op: pairwise_dot, input: matrix}
      result: {op: concat, input: [$input, products]}

  din_attention:
    description: |
      The pooling of the Deep Interest Network (Zhou et al., 2018): the sum of a history's vectors, each times a weight that
      a PReLU MLP gives it from `[item, query, item - query, item * query]`. The weights are not normalised.
    args:
      input: null  # The history, as a sequence of vectors.
      query: null  # The candidate's vector, of the same size.
      hidden: [80, 40]  # The widths of the MLP.
    layers:
      queries: {op: expand, input: $query, like: $input}
      negated: {op: scale, input: queries, by: -1}
      difference: {op: add, input: [$input, negated]}
      product: {op: multiply, input: [$input, queries]}
      hidden_0: {op: concat, input: [$input, queries, difference, product]}
      stack:
        for: {i: 1..$(len(hidden)), width: $hidden}
        do:
          linear_$i: {op: fc, input: hidden_$(i - 1), size: $width}
          hidden_$i: {op: prelu, input: linear_$i}
      relevance: {op: fc, input: hidden_$(len(hidden)), size: 1}
      weighted: {op: multiply, input: [$input, relevance]}
      result: {op: pool, input: weighted, how: sum}

  mmoe:
    description: |
      Multi-gate mixture of experts (Ma et al., 2018): each task mixes the same experts by a softmax gate of its own. It has
      one result for each task, called `NAME.TASK`, and none called `NAME`.
    args:
      input: null  # One layer or input, or a list of them, as for `fc`.
      tasks: null  # A list of names.
      size: null  # The width of each expert, and of each result.
      experts: 4  # How many there are. Each is one `fc`.
      act: relu  # Their activation.
    layers:
      all_experts: {op: fc, input: $input, size: $(experts * size)}
      experts: {op: reshape, input: all_experts, shape: [$experts, $size], act: $act}
      mixtures:
        for: {task: $tasks}
        do:
          gate_$task: {op: fc, input: $input, size: $experts, act: softmax, bias: false}
          $name.$task: {op: matmul, a: gate_$task, b: experts}

  causal_transformer:
    description: |
      SASRec's encoder of item histories (Kang and McAuley, 2018): learned positions, then a causal `transformer_encoder`.
      The result has a vector at each step; `pool` with `how: last` gives the user's.
    args:
      input: null  # The history, as a sequence of vectors, oldest first.
      positions: null  # The length of the longest history.
      hidden: null  # The width of the feed-forward layers.
      depth: 2  # The number of transformer layers.
      heads: 1  # The number of attention heads.
      dropout: 0.2  # Dropout on the input, and within the encoder.
    layers:
      placed: {op: position_embedding, input: $input, positions: $positions, dropout: $dropout}
      encoder:
        op: transformer_encoder
        input: placed
        hidden: $hidden
        depth: $depth
        heads: $heads
        dropout: $dropout
        act: relu
        causal: true
