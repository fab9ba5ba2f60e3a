scratch:
  # timm starts each residual block switched off, which a short run never undoes.
  encoder: {name: resnet18, arguments: {zero_init_last: false}}
