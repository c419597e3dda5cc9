prosody:
  _target_: fusion.matchers.prosody.matcher.ProsodyMatcher
  neighbours: 3
  prior_words: 0
  relative: false
  cohort: false
