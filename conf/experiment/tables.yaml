# @package _global_
defaults:
  - paper
  - _self_

# The probes of Table 1.
tables:
  probe_seconds: [1, 5]
  probe_images: 3
