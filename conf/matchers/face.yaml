face:
  _target_: fusion.matchers.face.matcher.FaceMatcher
  nmf: {_target_: fusion.NMF, parts: 150, max_iter: 30}
  width: 46
  height: 56
  shrinkage: 0.1
  edges: true
  augment: true
  all_directions: true
