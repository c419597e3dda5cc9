spectral:
  _target_: fusion.matchers.spectrum.matcher.SupervectorMatcher
  ubm: {_target_: fusion.GMM, components: 128, max_iter: 30, seed: "${seed}"}
  relevance: 8
  bands: 20
  range_db: 30
  max_frames: 500000
  compensate: true
  cohort: true
  robust: true
