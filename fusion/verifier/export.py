"""The fusion as a file that runs without this package."""

import copy
import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from fusion.errors import InputError
from fusion.io.checkpoints import atomically
from fusion.model.network import FusionNetwork
from fusion.model.tree import FUSED


class Deciding(nn.Module):
    def __init__(self, network: FusionNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().requires_grad_(False)

    def forward(self, scores: Tensor, quality: Tensor | None = None) -> tuple[Tensor, Tensor]:
        decisions = self.network.decide(scores, quality)
        return decisions.steps[FUSED], decisions.accept


def export_network(network: FusionNetwork, path: Path, with_quality: bool) -> None:
    """The file's metadata name the columns of `scores`, and of any `quality`."""
    if path.suffix not in (".onnx", ".pt2"):
        raise InputError(f"{path}: name the export .onnx or .pt2")
    columns = {"scores": network.tree.inputs}
    if with_quality and network.tree.measures:
        columns["quality"] = network.tree.measures
    metadata = {name: json.dumps(names) for name, names in columns.items()}
    with torch.device("cpu"), warnings.catch_warnings(action="ignore"), atomically(path) as file:
        # No example may be as wide as it is long, or the two would be taken for one size.
        examples = tuple(torch.zeros(100, len(names)).double() for names in columns.values())
        sizes = [{0: torch.export.Dim.DYNAMIC}] * len(examples)
        program = torch.export.export(Deciding(network).eval(), examples, dynamic_shapes=sizes)
        if path.suffix == ".onnx":
            _write_onnx(program, file, metadata)
        else:
            with file.open("wb") as stream:
                torch.export.save(program, stream, extra_files=metadata)


def _write_onnx(
    program: torch.export.ExportedProgram, file: Path, metadata: dict[str, str]
) -> None:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX export needs one more package: pip install onnxscript") from None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = {"input_names": list(metadata), "output_names": ["llr", "accept"]}
    program = program.run_decompositions({torch.ops.aten.searchsorted.Tensor: _count_below})
    # Its optimiser can leave a graph that does not load. The runtime has its own.
    converted = torch.onnx.export(program, verbose=False, optimize=False, **names)  # type: ignore[arg-type]
    assert converted is not None
    converted.model.metadata_props.update(metadata)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    file.write_bytes(converted.model_proto.SerializeToString())


def _count_below(knots: Tensor, values: Tensor) -> Tensor:
    """ONNX has no binary search."""
    return (knots[..., None, :] < values[..., None]).sum(-1)
