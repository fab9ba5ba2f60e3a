scratch:
  encoder: {name: resnet18}
