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
