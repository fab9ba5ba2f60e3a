# The default: our own recipe and its cheap controls. docs/results.md says what each part is worth.
# `dinov2` is the model to deploy, and `dinov2-plain` shows what its whitening gained.
defaults:
  - methods: [dinov2, dinov2-plain]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 154}
regions: {cells: 2, max_per_slide: 200}
patches: {per_slide: 50, lossless: true}
finetune: {rate: 0.0005, batch: 16, epochs: 1, samples: 3072, refit: true}
ensemble:
  members: [dinov2]
  weights: equal

# For any method that you add.
encoder: {name: resnet18, arguments: {zero_init_last: false}}  # as torchvision starts it
pretrain: {rate: 0.001, epochs: 4, samples: 4096}
