_target_: fusion.datasets.corpora.CorpusSource
root: null
chimeric: null
trials: 46500
word_times: true
probe_seconds: null
probe_images: 1
