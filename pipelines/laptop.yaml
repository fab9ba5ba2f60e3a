# Our own recipe, sized for a few CPU cores. docs/results.md says what each part is worth.
defaults:
  - methods: [scratch, match]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 112}
regions: {cells: 2, max_per_slide: 200}
patches: {per_slide: 50, lossless: true}
encoder: {name: resnet18}
pretrain: {rate: 0.002, epochs: 4, samples: 4096}
finetune:
  rate: 0.0005
  batch: 16
  epochs: 1
  samples: 2048
  augment: {flips: true, turns: true, stain: 0.5, brightness: 0.25, contrast: 0.4, saturation: 0.4, hue: 0.06}
