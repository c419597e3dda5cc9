kind: corpus
root: null
chimeric: null
trials: 46500
word_times: true
probe_seconds: null
probe_images: 1
