# The pipeline. `scan` reads the cohort and fingerprints each stage's code, and the other stages depend
# only on what it writes. No edge leads from labels to tile, stain or pretrain.
stages:
  scan:
    cmd: histotailor stage scan
    always_changed: true
    outs:
      # Kept between runs: the last listing stands in for slides that are not mounted.
      - data/scan:
          persist: true

  label:
    cmd: histotailor stage label
    deps: [data/scan/labels.parquet, data/scan/code/label]
    params: [seed, cohort.classes, split, tile, label, stain]
    outs: [data/labelled]

  # Always scored. It is quick, so a budget that is too large is refused before anything trains.
  colour:
    cmd: histotailor stage finetune colour
    deps: [data/labelled, data/scan/code/finetune]
    params: [seed, budgets, finetune.undersample]
    outs: [data/finetune/colour]

  tile:
    foreach: [regions]
    do:
      cmd: histotailor stage tile
      deps: [data/scan/sources.parquet, data/scan/code/tile]
      params: [seed, tile, "${item}"]
      outs: ["data/tiles/${item}"]

  stain:
    foreach: [regions]
    do:
      cmd: histotailor stage stain
      deps: ["data/tiles/${item}/shards", data/scan/code/stain]
      params: [stain]
      outs: ["data/stains/${item}"]

  pretrain:
    foreach: ${methods}
    do:
      cmd: histotailor stage pretrain ${key}
      deps:
        - data/tiles/regions/shards
        - data/stains/regions
        - data/scan/pool.parquet
        - data/scan/code/pretrain-${key}
      params: [seed, regions.cells, stain, encoder, pretrain, "methods.${key}"]
      outs: ["data/pretrain/${key}"]

  finetune:
    foreach: ${methods}
    do:
      cmd: histotailor stage finetune ${key}
      deps: ["data/pretrain/${key}", data/labelled, data/scan/code/finetune]
      params: [seed, finetune, protocols, budgets]
      outs: ["data/finetune/${key}"]

  evaluate:
    cmd: histotailor stage evaluate
    deps: [data/finetune, data/pretrain, data/labelled, data/scan/code/evaluate]
    params: [methods, protocols, ensemble]
    outs: [data/results, data/models]
    metrics:
      - data/metrics.json:
          cache: false

plots:
  - data/results/plots/f1.csv:
      template: bar_horizontal
      x: f1
      y: model
      title: Macro F1, mean over folds
  - data/results/plots/confusion.csv:
      template: confusion_normalized
      x: predicted
      y: label
      title: The ensemble at the largest budget, all folds
  - data/results/plots/pretraining:
      x: epoch
      y: [loss, validation_loss]
