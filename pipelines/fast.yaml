# Deploys a small network that is distilled from the default's, on your own unlabelled tiles.
# The teacher is scored beside it.
defaults:
  - laptop
  - methods/student
  - _self_

patches: {per_slide: 200}
ensemble:
  members: [student]
