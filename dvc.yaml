# The pipeline. `scan` reads the cohort and fingerprints each stage's code, and the other stages depend
# only on what it writes. No edge leads from labels to masks, tile, stain or pretrain.
stages:
  scan:
    cmd: histotailor stage scan
    always_changed: true
    outs:
      # Kept between runs: the last listing stands in for slides that are not mounted.
      - data/scan:
          persist: true

  masks:
    cmd: histotailor stage masks
    deps: [data/scan/slides.parquet, data/scan/code/masks]
    params: [tile.size_um]
    outs: [data/masks]

  sheets:
    cmd: histotailor stage sheets
    deps: [data/masks, data/scan/slides.parquet, data/scan/labels.parquet, data/scan/code/sheets]
    outs: [data/sheets]

  label:
    cmd: histotailor stage label
    deps: [data/masks, data/scan/labels.parquet, data/scan/code/label]
    params: [seed, cohort.classes, split, tile, label, stain]
    outs: [data/labelled]

  # Always scored. It is quick, so a budget that is too large is refused before anything trains.
  colour:
    cmd: histotailor stage finetune colour
    deps: [data/labelled, data/scan/code/finetune]
    params: [seed, budgets, sampling, finetune]
    outs: [data/finetune/colour]

  # A set that no method needs has no sources, and stays empty.
  tile:
    foreach: [regions, zooms, patches]
    do:
      cmd: histotailor stage tile ${item}
      deps: [data/masks, "data/scan/sources/${item}.parquet", data/scan/code/tile]
      params: [seed, tile, "${item}"]
      outs: ["data/tiles/${item}"]

  stain:
    foreach: [regions, zooms, patches]
    do:
      cmd: histotailor stage stain ${item}
      deps: ["data/tiles/${item}/shards", data/scan/code/stain]
      params: [stain]
      outs: ["data/stains/${item}"]

  pretrain:
    foreach: ${methods}
    do:
      cmd: histotailor stage pretrain ${key}
      deps: [data/tiles, data/stains, data/scan/pool.parquet, "data/scan/code/pretrain-${key}"]
      params: [seed, tile.size_px, regions.cells, zooms.fields_um, stain, encoder, pretrain, "methods.${key}"]
      outs: ["data/pretrain/${key}"]

  # A method that only fine-tunes needs no features, and its folder stays empty.
  embed:
    foreach: ${methods}
    do:
      cmd: histotailor stage embed ${key}
      deps:
        - data/pretrain/${key}
        - data/labelled
        - data/tiles/patches/shards
        - data/scan/pool.parquet
        - data/scan/code/embed
      params: [protocols, "methods.${key}"]
      outs: ["data/features/${key}"]

  finetune:
    foreach: ${methods}
    do:
      cmd: histotailor stage finetune ${key}
      deps:
        - data/pretrain/${key}
        - data/features/${key}
        - data/labelled
        - data/scan/code/finetune
      params: [seed, stain, finetune, cluster, protocols, budgets, sampling, "methods.${key}"]
      outs: ["data/finetune/${key}"]

  evaluate:
    cmd: histotailor stage evaluate
    deps:
      - data/finetune
      - data/pretrain
      - data/labelled
      - data/scan/groups.parquet
      - data/scan/pool.parquet
      - data/scan/tumour_classes.json
      - data/scan/code/evaluate
    params: [seed, methods, encoder, finetune, protocols, ensemble, headline]
    outs:
      - data/results/scores.csv
      - data/results/predictions.parquet
      - data/results/splits.csv
      - data/results/statistics
      - data/results/plots
      - data/models

  predict:
    cmd: histotailor stage predict
    deps:
      - data/models
      - data/results/splits.csv
      - data/labelled
      - data/masks
      - data/scan/maps.parquet
      - data/scan/labels.parquet
      - data/scan/code/predict
    outs: [data/maps]

  report:
    cmd: histotailor stage report
    deps:
      - data/results/scores.csv
      - data/results/predictions.parquet
      - data/results/splits.csv
      - data/results/statistics
      - data/models
      - data/labelled
      - data/stains
      - data/pretrain
      - data/maps
      - data/scan/cohort.csv
      - data/scan/notes.txt
      - data/sheets/slides.csv
      - data/scan/code/report
    params:
      [seed, cohort.external_sites, split, tile, label, stain, encoder, pretrain, finetune, cluster,
       protocols, budgets, sampling, ensemble, methods]
    outs: [data/results/report.html, data/results/figures]

  # The only metrics, for one method. `make compare` runs this stage alone, once for each.
  summary:
    cmd: histotailor stage summary
    deps:
      - data/results/scores.csv
      - data/results/predictions.parquet
      - data/results/statistics
      - data/scan/code/summary
    params: [summary]
    outs: [data/summary]
    metrics:
      - data/metrics.json:
          cache: false

plots:
  - data/results/plots/f1.csv:
      template: bar_horizontal
      x: f1
      y: model
      title: F1, mean over folds
  - data/results/plots/labels.csv:
      template: pipelines/labels.vega.json
      x: labels
      y: f1
      title: F1 against the number of labels
  - data/summary/confusion.csv:
      template: confusion_normalized
      x: predicted
      y: label
      title: The method of `summary`, all folds
  - data/results/plots/pretraining:
      x: epoch
      y: [loss, validation_loss]
