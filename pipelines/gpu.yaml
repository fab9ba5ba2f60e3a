# The laptop's recipe, with a larger encoder, continued pretraining, fine-tuning and a pretext task.
# The best on validation is deployed.
defaults:
  - laptop
  - methods/scratch
  - methods/imagenet
  - methods/match
  - methods/dino
  - _self_

split: {folds: 5}
tile: {size_px: 224}
regions: {max_per_slide: null}
pretrain: {batch: 128, epochs: 20, samples: 65536}
finetune: {batch: 32, samples: 16384}
ensemble:
  members: [dinov2, dinov2-base, dino]
  weights: search
methods:
  dinov2-base:
    encoder: {name: facebook/dinov2-base, library: transformers, pretrained: true, size_px: 224,
              pooling: class+mean+spread, variants: 4, mixed_precision: true}
    protocols: [linear]
    finetune: {linear_c: 0.002}
