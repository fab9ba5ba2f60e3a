# Small enough for two cores and a few minutes, with nothing to download.
defaults:
  - methods: [contained, grid, stain]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 64}
regions: {cells: 2}
encoder:
  name: resnet18
  arguments: {channels: [32, 64, 96, 128]}
pretrain: {rate: 0.002, epochs: 4, samples: 4096}
finetune: {rate: 0.003, epochs: 1, samples: 3072}
ensemble:
  members: [contained, grid, stain]
methods:
  scratch: {}
  stain:
    task: {channels: [64, 32, 32, 16, 16]}
    pretrain: {samples: 2048}
