byol:
  task:
    _target_: histotailor.pretext.siamese.BYOL
