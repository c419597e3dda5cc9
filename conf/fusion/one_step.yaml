fused:
  fuser: f1
  inputs: ["*"]
