voice_encoder:
  _target_: fusion.VoiceEncoder
  model: null # A .onnx or .pt2 file, or owner/name[/file][@revision] on the Hugging Face hub.
  input: auto # Or waveform, or wespeaker.
  sha256: null
  back_end:
    _target_: fusion.BackEnd
    centre: ${back_end.centre}
    whiten: ${back_end.whiten}
    top: ${back_end.top}
