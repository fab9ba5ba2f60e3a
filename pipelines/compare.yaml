# The pretext tasks beside their controls, sized for a few CPU cores. The best on validation is deployed.
defaults:
  - methods: [scratch, imagenet, contained, grid, stain, match]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 80}
regions: {cells: 2, max_per_slide: 200}
# Half as wide as ResNet-18, so that it sees three times the samples in the same time.
encoder: {name: resnet18, arguments: {channels: [32, 64, 128, 256], zero_init_last: false}}
pretrain: {rate: 0.002, epochs: 8, samples: 8192}
finetune:
  rate: 0.001
  batch: 16
  epochs: 1
  samples: 3072
  augment: {flips: true, turns: true, stain: 0.5, brightness: 0.25, contrast: 0.4, saturation: 0.4, hue: 0.06,
            grey: 0.3}
ensemble:
  members: [contained, grid, stain]
methods:
  imagenet:
    encoder: {size_px: 112}
    finetune: {rate: 0.0005}
  # Ding's three questions, in the forms that a CPU has the time to learn: see docs/methods.md.
  contained:
    task: {_target_: histotailor.pretext.contained_pairs.ContainedPairs}
  grid:
    task: {_target_: histotailor.pretext.grid_pairs.GridPairs}
  stain:
    task: {_target_: histotailor.pretext.stain_pairs.StainPairs}
