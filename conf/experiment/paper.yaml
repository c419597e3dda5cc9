# @package _global_
defaults:
  - override /fusion: two_step_B
  - override /normalizer: histogram
  - override /matchers: [spectral_paper, prosody_paper, face_paper]

matcher_training: enrolment # XM2VTS's protocol.
quality: false

svm:
  kernel: rbf
  C: 1
  gamma: null # 1 / inputs
