_target_: fusion.ImpostorEqualizer
knots: 64
