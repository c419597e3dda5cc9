# @package _global_
defaults:
  - override /fusion: one_step

data:
  kind: scores
  dev: null
  eval: null
  key: null
  format: auto
  key_format: auto
  columns: null
  missing: null
  folds: null
