defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

output: null
device: auto
cache: .cache/fusion
report: true
bootstrap: 1000
export: []
require: []

# Results for each value of these columns; the columns of table.tex; the priors of its minDCF.
by: []
measures: [eer, eer_zero_effort, eer_spoof, min_dcf]
priors: [0.01, 0.05]

# Of every matcher of vectors. With auto, dev trials choose.
back_end:
  centre: auto
  whiten: auto
  top: auto

operating_point:
  far: null
  prior: null
  miss_cost: 1
  false_accept_cost: 1

# Hydra writes nothing itself, since it would do so before a run has succeeded.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
    subdir: .
  sweeper:
    _target_: hydra_plugins.fusion_sweeper.ResumingSweeper
    max_batch_size: 1000 # Slurm's usual MaxArraySize is 1001.
    params: {}
  help:
    template: |
      ${hydra.help.header}
      Choices, given as group=option (docs/settings.md explains each setting):

      $APP_CONFIG_GROUPS
      Settings, given as name=value or group.name=value:

      $CONFIG
