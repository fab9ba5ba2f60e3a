# A small network that learns the teacher's features of your unlabelled tiles. The teacher is one of the
# methods, or a foundation model's name.
student:
  task:
    _target_: histotailor.pretext.distil.Distil
  teacher: dinov2
  encoder: &student {name: mobilenetv3_large_100.ra_in1k, pretrained: true, size_px: 112, whiten: true}
  pretrain: {rate: 0.002, epochs: 4, samples: 4096}
  protocols: [linear]
  finetune: {linear_c: 0.001}
# Its control.
student-untaught:
  encoder: *student
  protocols: [linear]
  finetune: {linear_c: 0.001}
