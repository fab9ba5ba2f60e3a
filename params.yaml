# All that changes a result. `make preset P=NAME` rewrites the values and keeps comments and the cohort.
# docs/parameters.md describes each key.
seed: 0

cohort:
  slides: data/phantom/slides.csv  # a folder or a table; null for tile images alone
  labels: data/phantom/annotations # GeoJSON files, class folders or a table; null before there are any
  classes: null                    # null: those found
  tumour_classes: null             # those that count as tumour in a pattern or a grade
  patient_pattern: null            # finds the patient in a file's path; null: cases are told from the paths
  mpp: null                        # µm per pixel of files that state none
  external_sites: []               # kept for an external test
  aliases: {}                      # other names of classes; null sets a class aside
  mask_values: {}                  # the class of each value of a label mask
  frame: null                      # what GeoJSON counts from: bounds or slide
  allow_enlarging: false
  accepted_rescans: []             # new scans that their old annotations still fit

phantom:                           # the built-in synthetic cohort, drawn if cohort.slides is in data/phantom
  organ: lung                      # or prostate
  patients: 24
  size_um: 2560
  seed: 0

split:
  test: 0.25                       # a share of patients, rotate, or sites
  folds: 3

tile:
  size_um: 256.0
  size_px: 64

regions:                           # what most pretext tasks see
  cells: 2                         # a region is cells × cells tiles
  min_tissue: 0.2
  max_per_slide: null
  lossless: false

zooms:                             # concentric views, for magnification and jigmag
  per_slide: 500
  fields_um: [128.0, 512.0, 2048.0, 4096.0]
  lossless: false

patches:                           # random tiles, for whitening, the autoencoders and the cluster protocol
  per_slide: 500
  lossless: false

label:
  min_share: 0.5                   # of a tile, for its class to cover
  centres: null                    # tiles per class and slide, labelled by their centres; null: the grid

stain:
  sparsity: 0.01
  white_percentile: 90

encoder:                           # for the methods that name no network of their own
  name: resnet18
  pretrained: false
  arguments:
    channels: [32, 64, 96, 128]
  library: timm
  checkpoint: null
  revision: null
  pooling: null
  layers: null
  variants: 1
  whiten: null
  mixed_precision: false
  mean: null
  std: null
  size_px: null
  mpp: null
  stain: he
  licence: null

pretrain:
  optimizer: adamw
  rate: 0.002
  weight_decay: 0.05
  schedule: one_cycle
  batch: 32
  epochs: 4
  samples: 4096                    # per epoch; null: one pass
  patience: null                   # epochs without a better validation loss; null: no early stop

finetune:
  optimizer: adamw
  rate: 0.003
  weight_decay: 0.05
  schedule: one_cycle
  batch: 32
  epochs: 1
  samples: 3072
  patience: null
  augment:
    flips: true
    turns: true
    rotation: [0, 0]
    corners: mirror
    brightness: 0
    stain: 0.3
    contrast: 0.0
    saturation: 0.0
    hue: 0.0
    crop: 1.0
    grey: 0.0
    blur: 0.0
  dropout: 0.2
  label_smoothing: 0.1
  balanced: true
  test_views: 2
  linear_c: 1.0
  refit: false

cluster:
  count: 50
  empty: null

protocols: [finetune]              # finetune, linear, cluster
budgets: [100%]                    # shares (50%) or counts (100) of labels

sampling:
  ratio: {}
  undersample: {}
  test_tiles: null

headline: macro                    # or a class: whose F1 decides the verdict

summary:                           # the row of `dvc exp show`
  method: ensemble
  protocol: null
  budget: null

ensemble:
  members: [contained, grid, stain] # null: every method
  weights: search                   # or equal

methods:                           # `colour` is always scored beside these
  scratch: {}
  contained:
    task:
      _target_: histotailor.pretext.contained.Contained
  grid:
    task:
      _target_: histotailor.pretext.grid.Grid
  stain:
    task:
      _target_: histotailor.pretext.stain.Stain
      channels: [64, 32, 32, 16, 16]
    pretrain:
      samples: 2048
