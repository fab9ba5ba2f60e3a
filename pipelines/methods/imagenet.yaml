imagenet:
  encoder: {name: resnet18.tv_in1k, pretrained: true}
