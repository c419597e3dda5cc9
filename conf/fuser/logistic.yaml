_target_: fusion.LogisticFusion
C: 1
non_negative: false
