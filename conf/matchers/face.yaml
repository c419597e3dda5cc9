face:
  _target_: fusion.matchers.face.matcher.FaceMatcher
  nmf: {_target_: fusion.NMF, parts: 150, max_iter: 5}
  width: 46
  height: 56
  shrinkage: 0.5
  edges: true
  augment: true
  all_directions: true
  histograms: true
  residual: true
  degrade: true
  lift: 0.5
