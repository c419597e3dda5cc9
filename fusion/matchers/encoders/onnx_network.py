"""An ONNX file as a function of tensors."""

import tempfile
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.matchers.encoders.files import import_extra

DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
FATAL_ONLY = 4  # Other faults are raised, so ONNX Runtime need not print them too.


class OnnxNetwork:
    """It runs on one core of the CPU, since extraction has a thread for each."""

    def __init__(self, graph: bytes, weights: Mapping[str, bytes]) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
        self._buffers = [np.frombuffer(data, np.uint8) for data in weights.values()]
        if weights:
            sizes = [len(buffer) for buffer in self._buffers]
            options.add_external_initializers_from_files_in_memory([*weights], self._buffers, sizes)
        # It looks for any other weights in an empty folder, so all that it reads was hashed.
        with tempfile.TemporaryDirectory() as empty:
            setting = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(setting, empty)
            self.session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in DTYPES:
            taken = ", ".join(f"{given.name} as {given.type}" for given in inputs)
            raise InputError(f"an encoder takes one tensor of floats, but this takes {taken}")
        self.input_name, self.dtype = inputs[0].name, DTYPES[inputs[0].type]
        self.shape = tuple(n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape)
        self.output_name = _embedding([output.name for output in self.session.get_outputs()])

    def __call__(self, batch: Tensor) -> Tensor:
        feed: dict[str, np.ndarray] = {self.input_name: batch.cpu().numpy().astype(self.dtype)}
        return torch.from_numpy(self.session.run([self.output_name], feed)[0]).to(batch.device)


def _embedding(outputs: list[str]) -> str:
    likely = [name for name in outputs if "emb" in name.lower()] or outputs
    if len(likely) != 1:
        raise InputError(f"it gives {', '.join(outputs)}; export it with the embedding alone")
    return likely[0]
