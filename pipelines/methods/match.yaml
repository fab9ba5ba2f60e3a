match:
  task:
    _target_: histotailor.pretext.match.Match
