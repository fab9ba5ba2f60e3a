magnification:
  task:
    _target_: histotailor.pretext.magnification.Magnification
