simsiam:
  task:
    _target_: histotailor.pretext.siamese.SimSiam
