voice:
  fuser: f1
  inputs: [prosody.*, spectral]
fused:
  fuser: f2
  inputs: [voice, "*"]
