prosody:
  fuser: f1
  inputs: [prosody.*]
fused:
  fuser: f2
  inputs: [prosody, "*"] # "*" is every score that no earlier step reads: spectral and face.
