description: General

blocks:
  residual_mlp:
    description: |
      A projection to `size`, then `depth` times `x + fc(act(fc(layer_norm(x))))`, then a last `layer_norm`.
    args:
      input: null  # One layer or input, or a list of them, as for `fc`.
      size: null  # The width of the residual stream, and of the result.
      depth: 2  # The number of residual layers.
      expansion: 2  # How many times wider each hidden layer is.
      act: relu  # The activation of the hidden layers.
      dropout: 0.0  # Dropout on the hidden layers.
    layers:
      stream_0: {op: fc, input: $input, size: $size}
      stack:
        for: {i: 1..$depth}
        do:
          norm_$i: {op: layer_norm, input: stream_$(i - 1)}
          hidden_$i: {op: fc, input: norm_$i, size: $(int(size * expansion)), act: $act, dropout: $dropout}
          update_$i: {op: fc, input: hidden_$i, size: $size}
          stream_$i: {op: add, input: [stream_$(i - 1), update_$i]}
      result: {op: layer_norm, input: stream_$depth}

  transformer_encoder:
    description: |
      Pre-norm transformer layers and a last `layer_norm`, as torch's `TransformerEncoder` with `norm_first=True`. It adds no
      positions: put a `position_embedding` before it.
    args:
      input: null  # A sequence of vectors. The result has their size.
      hidden: null  # The width of the feed-forward layers.
      depth: 2  # The number of transformer layers.
      heads: 4  # The number of attention heads. It divides the size.
      dropout: 0.1  # Dropout on the attention weights, the hidden layers and each branch's result.
      act: gelu  # The activation of the feed-forward layers.
      causal: false  # A step sees only itself and the steps before it.
    layers:
      stream_0: {op: reshape, input: $input, shape: -1}
      stack:
        for: {i: 1..$depth}
        do:
          attention_norm_$i: {op: layer_norm, input: stream_$(i - 1)}
          attention_$i:
            op: self_attention
            input: attention_norm_$i
            heads: $heads
            causal: $causal
            attention_dropout: $dropout
            dropout: $dropout
          attended_$i: {op: add, input: [stream_$(i - 1), attention_$i]}
          norm_$i: {op: layer_norm, input: attended_$i}
          hidden_$i: {op: fc, input: norm_$i, size: $hidden, act: $act, dropout: $dropout}
          update_$i: {op: fc, input: hidden_$i, size: {of: $input}, dropout: $dropout}
          stream_$i: {op: add, input: [attended_$i, update_$i]}
      result: {op: layer_norm, input: stream_$depth}
