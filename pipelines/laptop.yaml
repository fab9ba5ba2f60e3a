# Our own recipe, sized for a few CPU cores. The pretext tasks start from ImageNet's weights.
defaults:
  - methods: [scratch, imagenet, contained, grid, stain]
  - _self_

split: {folds: 3}
tile: {size_um: 256, size_px: 112}
regions: {cells: 2, max_per_slide: 200}
encoder: {name: resnet18.tv_in1k, pretrained: true}
pretrain: {rate: 0.0002, epochs: 4, samples: 2560}
finetune: {rate: 0.0005, epochs: 1, samples: 8192}
ensemble:
  members: [imagenet, contained, grid, stain]
methods:
  stain:
    task: {channels: [128, 64, 32, 16, 16]}
