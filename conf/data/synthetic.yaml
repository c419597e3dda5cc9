kind: synthetic
subjects: 80
chimeric: null
trials: 46500
word_times: true
probe_seconds: null
probe_images: 1
