# Continues the pretraining of `dinov2`, which is its control.
dino:
  task:
    _target_: histotailor.pretext.dino.DINO
  encoder:
    name: facebook/dinov2-small
    library: transformers
    pretrained: true
    size_px: 154
    layers: [8, 10, 12]
    pooling: class+mean+spread
    whiten: true
    mixed_precision: true
  pretrain: {rate: 0.0001}
  protocols: [linear]
  finetune: {linear_c: 0.0004}
