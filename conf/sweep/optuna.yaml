rank_by: eer
trials: 40
batch: 4
# In Hydra's override syntax. An entry is skipped in trials that lack its setting or its step.
space:
  fusion: choice(one_step, two_step_A, two_step_B, three_step)
  normalizer: choice(zscore, histogram, impostor)
  f1: choice(svm, logistic, weighting)
  f2: choice(svm, logistic, weighting)
  f3: choice(svm, logistic, weighting)
  f1.kernel: choice(monotone, rbf)
  f2.kernel: choice(monotone, rbf)
  f3.kernel: choice(monotone, rbf)
  f1.C: tag(log, interval(0.001, 10))
  f2.C: tag(log, interval(0.001, 10))
  f3.C: tag(log, interval(0.001, 10))
  f1.gamma: tag(log, interval(0.01, 3))
  f2.gamma: tag(log, interval(0.01, 3))
  f3.gamma: tag(log, interval(0.01, 3))
