# Ding et al. 2023, as published. docs/methods.md lists what still differs.
defaults:
  - methods: [scratch, imagenet, magnification, jigmag, byol, simsiam, contained, grid, stain]
  - _self_

split: {test: rotate, folds: 5}
tile: {size_um: 512, size_px: 224}
regions: {cells: 4, min_tissue: 0.2}
zooms: {fields_um: [128, 512, 2048, 4096], per_slide: 510}
stain: {sparsity: 0.01, white_percentile: 90}
encoder: {name: resnet18, arguments: {zero_init_last: false}}  # as torchvision starts it
pretrain: &training
  optimizer: adam
  rate: 0.0001
  weight_decay: 0.0001
  schedule: plateau
  batch: 32
  epochs: 200
  patience: 10
finetune:
  <<: *training
  batch: 16
  augment: {flips: true, rotation: [-30, 30], corners: black}
  dropout: 0.2
  label_smoothing: 0
  balanced: false
  test_views: 1
sampling:
  undersample: {non-tumour: lepidic}
budgets: [100%, 50%]
ensemble:
  members: [contained, grid, stain]
methods:
  magnification:
    task: {mirror: false}
  jigmag:
    task: {mirror: false}
  byol:
    pretrain: &siamese {optimizer: sgd, rate: 0.005, batch: 128}
  simsiam:
    pretrain: *siamese
  contained:
    task:
      mirror: false
      augment: {flips: true, rotation: [-45, 45], corners: black, brightness: 0.5}
  grid:
    task:
      mirror: false
      augment: {rotation: [0, 180], corners: black}
  stain:
    task: {mirror: false}
