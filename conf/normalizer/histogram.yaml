_target_: fusion.HistogramEqualizer
knots: 64
