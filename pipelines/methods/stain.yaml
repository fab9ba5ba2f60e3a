stain:
  task:
    _target_: histotailor.pretext.stain.Stain
