jigmag:
  task:
    _target_: histotailor.pretext.magnification.JigMag
