"""A file of `torch.export.save` as a function of tensors, with none of the file run as code.

`torch.export.load` unpickles parts of the archive, evaluates its shapes as Python and loads any
library in it. So we read only the graph's JSON and the raw weights, and call its operators in turn.
"""

import io
import json
import math
import operator
import re
import zipfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError

#: The archive's codes.
DTYPES = {
    1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64,
    6: torch.float16, 7: torch.float32, 8: torch.float64, 10: torch.complex64,
    11: torch.complex128, 12: torch.bool, 13: torch.bfloat16,
}  # fmt: skip
CODES: dict[str, dict[int, Any]] = {
    "as_scalar_type": DTYPES,
    "as_layout": {7: torch.strided},
    "as_memory_format": {
        1: torch.contiguous_format,
        2: torch.channels_last,
        4: torch.preserve_format,
    },
}
KEYWORD = 2
ARITHMETIC = "add sub mul floordiv truediv mod pow neg eq ne lt le gt ge and_ or_"
#: What a graph may do with sizes, besides ATen's operators on tensors.
ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in ARITHMETIC.split()},
    "torch.sym_max": max, "torch.sym_min": min, "torch.sym_int": int, "torch.sym_float": float,
    "torch.sym_not": operator.not_, "math.trunc": math.trunc, "math.floor": math.floor,
    "math.ceil": math.ceil,
}  # fmt: skip


class ExportedProgram:
    """It runs on the device of its input."""

    def __init__(self, data: bytes) -> None:
        archive = zipfile.ZipFile(io.BytesIO(data))
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        module = json.loads(files["models/model.json"])["graph_module"]
        graph, signature = module["graph"], module["signature"]
        taken = [s["user_input"]["arg"] for s in signature["input_specs"] if "user_input" in s]
        given = [s["user_output"]["arg"] for s in signature["output_specs"] if "user_output" in s]
        if len(taken) != 1 or len(given) != 1:
            counts = f"this takes {len(taken)} and gives {len(given)}"
            raise InputError(f"an encoder takes one tensor and gives one, but {counts}")
        [self.input_name], [self.output_name] = _names(taken), _names(given)
        example = graph["tensor_values"][self.input_name]
        self.shape = tuple(size.get("as_int") for size in example["sizes"])
        self.dtype = DTYPES[example["dtype"]]
        self.steps = [(_operator(node), node) for node in graph["nodes"]]
        self.weights = {torch.device("cpu"): _weights(files, signature["input_specs"])}
        last_uses = {n: i for i, node in enumerate(graph["nodes"]) for n in _names(node["inputs"])}
        self.spent: list[list[str]] = [[] for _ in self.steps]
        for name in last_uses.keys() - {self.output_name}:
            self.spent[last_uses[name]].append(name)

    def __call__(self, batch: Tensor) -> Tensor:
        if (device := batch.device) not in self.weights:
            on_host = self.weights[torch.device("cpu")]
            self.weights[device] = {name: tensor.to(device) for name, tensor in on_host.items()}
        values = self.weights[device] | {self.input_name: batch.to(self.dtype, copy=True)}
        for (function, node), spent in zip(self.steps, self.spent, strict=True):
            given = [(one, _value(one["arg"], values, device)) for one in node["inputs"]]
            keywords = {one["name"]: value for one, value in given if one.get("kind") == KEYWORD}
            result = function(*(v for one, v in given if one["name"] not in keywords), **keywords)
            results = result if len(node["outputs"]) > 1 else [result]
            for output, value in zip(node["outputs"], results, strict=False):
                parts = value if isinstance(value, list | tuple) else [value]
                values.update(zip(_names(output), parts, strict=False))
            for name in spent:
                del values[name]
        return values[self.output_name]


def _operator(node: dict[str, Any]) -> Callable[..., Any]:
    if (target := node["target"]) in ON_SIZES:
        return ON_SIZES[target]
    aten = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.(\w+)", target)
    function = aten and getattr(getattr(torch.ops.aten, aten[1], None), aten[2], None)
    arguments = {one["name"]: one["arg"] for one in node["inputs"]}
    if not isinstance(function, torch._ops.OpOverload) or "filename" in str(function._schema):
        raise InputError(
            f"it calls {target}, which is not plain arithmetic on tensors; "
            "save program.run_decompositions() instead, or export to ONNX"
        )
    training = arguments.get("train", arguments.get("training")) == {"as_bool": True}
    if training and not target.endswith("no_stats"):
        raise InputError("it was exported in training mode; call eval() on the module first")
    return function


def _weights(files: dict[str, bytes], inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
    stored = {}
    for folder in ("weights", "constants"):
        config = json.loads(files[f"data/{folder}/model_{folder}_config.json"])["config"]
        for name, entry in config.items():
            if entry["use_pickle"]:
                raise InputError(f"its {name} is a pickle, which could run code; export to ONNX")
            stored[name] = _tensor(
                files[f"data/{folder}/{entry['path_name']}"], entry["tensor_meta"]
            )
    specs = (pair for spec in inputs for pair in spec.items() if pair[0] != "user_input")
    return {spec["arg"]["name"]: stored[spec[f"{kind}_name"]] for kind, spec in specs}


def _tensor(data: bytes, meta: dict[str, Any]) -> Tensor:
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    if not data:
        return torch.zeros(sizes, dtype=DTYPES[meta["dtype"]], device="cpu")
    flat = torch.frombuffer(bytearray(data), dtype=DTYPES[meta["dtype"]])
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _names(part: Any) -> list[str]:
    """The graph's values that some of its arguments refer to."""
    if isinstance(part, list):
        return [name for item in part for name in _names(item)]
    if not isinstance(part, dict):
        return []
    if part.keys() in ({"name"}, {"as_name"}):
        return list(part.values())
    return _names(list(part.values()))


def _value(argument: Any, values: dict[str, Any], device: torch.device) -> Any:
    """An argument is a literal, a list of arguments, or one under a key that tells its kind."""
    if isinstance(argument, list):
        return [_value(item, values, device) for item in argument]
    if not isinstance(argument, dict):
        return argument
    [(kind, content)] = argument.items()
    match kind:
        case "name" | "as_name":
            return values[content]
        case "as_none":
            return None
        case "as_device":
            return device
        case "as_float":  # JSON has infinities as text.
            return float(content)
        case "as_complex":
            return complex(content["real"], content["imag"])
    return CODES[kind][content] if kind in CODES else _value(content, values, device)
