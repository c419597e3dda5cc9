# @package _global_
defaults:
  - override /fusion: one_step

data:
  _target_: fusion.datasets.score_files.ScoreSource
  dev: null
  eval: null
  key: null
  format: auto
  columns: null
  missing: null
  folds: null
