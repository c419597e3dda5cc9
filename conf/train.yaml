defaults:
  - common
  - _self_
  - fusion: two_step_B # Before data, so that score files can make it one_step.
  - f1: svm
  - f2: svm
  - f3: svm
  - normalizer: zscore
  - matchers: [spectral, prosody, face]
  - data: synthetic
  - sweep: grid
  - experiment: null

seed: 0
tables: null
matcher_training: unseen
quality: true
objective: hinge

# What every SVM starts from. f1.C=10 changes one of them, and svm.C=10 changes all.
svm:
  kernel: monotone
  C: auto
  gamma: auto

finetune:
  steps: null # 0 for the hinge, and 100 for any other objective.
  matcher_steps: 0
  learning_rate: 0.01

hydra:
  help:
    header: |
      Train a fusion system on dev, evaluate it on eval, and write a run folder.

        python train.py                                          built-in synthetic corpus
        python train.py data.root=DIR output=RUN                 recordings and photographs
        python train.py data.dev=A data.eval=B                   score files
        python train.py data.root=DIR data.pairs=FILE            a list of pairs of samples
        python train.py fusion=two_step_A f1=weighting f2.C=10   another topology, and its steps' fusers
        python train.py -m fusion=one_step,two_step_B f1.C=1,10  a sweep
