grid:
  task:
    _target_: histotailor.pretext.grid.Grid
