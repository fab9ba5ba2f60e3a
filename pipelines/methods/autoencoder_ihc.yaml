autoencoder_ihc:
  task:
    _target_: histotailor.pretext.autoencoder.AutoencoderIHC
