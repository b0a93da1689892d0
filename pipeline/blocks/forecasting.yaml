description: Forecasting

blocks:
  feature_mixing:
    description: |
      TSMixer's mixing within each step: `layer_norm(fc(x) + fc(relu(fc(x))))`.
    args:
      input: null  # One sequence, or a list of sequences that meet step by step. They may be sparse.
      size: null  # The width of the result. The hidden layer is twice as wide.
      dropout: 0.0  # Dropout on the hidden layer and on its projection.
      project: true  # False leaves out the `fc` of the residual path, for one input that has this `size`.
    layers:
      hidden: {op: fc, input: $input, size: $(2 * size), act: relu, dropout: $dropout}
      update: {op: fc, input: hidden, size: $size, dropout: $dropout}
      projection:
        for: {_: 1..$(int(project))}
        do:
          residual: {op: fc, input: $input, size: $size}
      sum: {op: add, input: ["$('residual' if project else input)", update]}
      result: {op: layer_norm, input: sum}

  tsmixer:
    description: |
      The forecaster TSMixer-Ext (Chen et al., 2023), which gives a vector for each future step. The history is projected to
      the horizon, and joined with what is known ahead. Layers then mix across time and within steps in turn. Each
      `layer_norm` is over one step, and `static` joins once, where the paper has it in every layer.
    args:
      history: null  # A dense sequence of fixed length: the scaled target, and whatever else the past steps have.
      horizon: null  # The number of future steps.
      known: []  # A list of the sequences that are known for those steps. They may be sparse.
      static: []  # A list of dense values with one row for each sample, such as an embedding of the series.
      size: 32  # The width of each step, and of the result.
      depth: 2  # The number of mixer layers.
      dropout: 0.0  # Dropout in every mixing layer.
    layers:
      aligned: {op: mix_steps, input: $history, length: $horizon}
      past: {op: feature_mixing, input: aligned, size: $size, dropout: $dropout}
      ahead:
        for: {_: "1..$(min(1, len(known)))"}
        do:
          future: {op: feature_mixing, input: $known, size: $size, dropout: $dropout}
      constants:
        for: {i: 1..$(len(static)), each: $static}
        do:
          static_$i: {op: expand, input: $each, like: past}
      joined:
        op: concat
        input:
          - past
          - {for: {_: "1..$(min(1, len(known)))"}, do: future}
          - {for: {i: 1..$(len(static))}, do: static_$i}
      features_0: {op: fc, input: joined, size: $size}
      stack:
        for: {i: 1..$depth}
        do:
          across_$i: {op: mix_steps, input: features_$(i - 1), act: relu, dropout: $dropout}
          sum_$i: {op: add, input: [features_$(i - 1), across_$i]}
          time_$i: {op: layer_norm, input: sum_$i}
          features_$i: {op: feature_mixing, input: time_$i, size: $size, dropout: $dropout, project: false}
      result: {op: reshape, input: features_$depth, shape: -1}
