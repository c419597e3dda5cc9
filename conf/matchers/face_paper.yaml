face:
  _target_: fusion.matchers.face.matcher.FaceMatcher
  nmf: {_target_: fusion.NMF, parts: 60, max_iter: 120}
  width: 46
  height: 56
  shrinkage: 0.1
  edges: false
  augment: false
  all_directions: false
  histograms: false
  residual: false
  degrade: false
  lift: 0
