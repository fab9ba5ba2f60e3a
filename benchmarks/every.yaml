# Every method that tile images allow, under every protocol, sized for two cores. Copy it into pipelines/.
defaults:
  - methods: [scratch, imagenet, contained, grid, stain, byol, simsiam, autoencoder, dinov2]
  - _self_

split: {folds: 3}
tile: {size_px: 96}
regions: {cells: 2}
encoder: {name: resnet18}
pretrain: {rate: 0.001, epochs: 3, samples: 1024}
finetune: {rate: 0.0005, epochs: 1, samples: 1536}
protocols: [finetune, linear, cluster]
budgets: [120, 100%]
methods:
  stain:
    task: {channels: [128, 64, 32, 16, 16]}
  autoencoder:
    encoder: {name: strided, arguments: {channels: [32, 64, 128, 128]}}
    task: {channels: [128, 64, 32, 16]}
  resnet50:
    encoder: {name: "hf-hub:timm/resnet50.a1_in1k", pretrained: true}
    protocols: [linear, cluster]
