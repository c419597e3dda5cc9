prosody:
  fuser: f1
  inputs: [prosody.*]
voice:
  fuser: f2
  inputs: [prosody, spectral]
fused:
  fuser: f3
  inputs: [voice, "*"]
