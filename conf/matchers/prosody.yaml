prosody:
  _target_: fusion.matchers.prosody.matcher.ProsodyMatcher
  neighbours: 3
  prior_words: 10
  relative: true
  cohort: true
