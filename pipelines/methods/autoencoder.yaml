autoencoder:
  task:
    _target_: histotailor.pretext.autoencoder.Autoencoder
