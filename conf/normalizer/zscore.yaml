_target_: fusion.ZScore
