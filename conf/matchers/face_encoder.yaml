face_encoder:
  _target_: fusion.FaceEncoder
  model: null # A .onnx or .pt2 file, or owner/name[/file][@revision] on the Hugging Face hub.
  input: auto # Say arcface or sface: a network's shape does not tell them apart.
  sha256: null
  back_end:
    _target_: fusion.BackEnd
    centre: ${back_end.centre}
    whiten: ${back_end.whiten}
    top: ${back_end.top}
