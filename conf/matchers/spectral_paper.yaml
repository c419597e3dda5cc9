spectral:
  _target_: fusion.matchers.spectrum.matcher.LikelihoodMatcher
  ubm: {_target_: fusion.GMM, components: 32, max_iter: 30, seed: "${seed}"}
  relevance: 16
  bands: 20
  range_db: 30
  max_frames: 500000
