_target_: fusion.MatcherWeighting
