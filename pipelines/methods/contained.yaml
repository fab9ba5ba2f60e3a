contained:
  task:
    _target_: histotailor.pretext.contained.Contained
