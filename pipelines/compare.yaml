# The pretext tasks beside their controls, sized for a few CPU cores. The best on validation is deployed.
defaults:
  - methods: [scratch, imagenet, contained, grid, stain, match]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 112}
regions: {cells: 2, max_per_slide: 200}
encoder: {name: resnet18, arguments: {zero_init_last: false}}  # as torchvision starts it
pretrain: {rate: 0.001, epochs: 4, samples: 4096}
finetune: {rate: 0.0005, batch: 16, epochs: 1, samples: 3072}
ensemble:
  members: [contained, grid, stain]
