kind: librispeech_orl
voices:
  - url: https://www.openslr.org/resources/12/dev-clean.tar.gz
    sha256: 76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3
  - url: https://www.openslr.org/resources/12/test-clean.tar.gz
    sha256: 39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23
faces:
  - url: https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/att_faces.zip
    sha256: null # None is published.
trials: 46500
probe_seconds: null
probe_images: 1
