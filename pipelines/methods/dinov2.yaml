dinov2:
  encoder: {name: facebook/dinov2-small, library: transformers, pretrained: true, pooling: class+mean, size_px: 224}
  protocols: [linear]
