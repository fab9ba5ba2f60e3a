# The control of `dinov2`: the same passes, with nothing learnt from your unlabelled tiles.
dinov2-plain:
  encoder:
    name: facebook/dinov2-small
    library: transformers
    pretrained: true
    size_px: 154
    layers: [8, 10, 12]
    pooling: class+mean+spread
    whiten: false
    mixed_precision: true
  protocols: [linear]
  finetune: {linear_c: 0.0004}
