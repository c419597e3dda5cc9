defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
timeout_min: 240
