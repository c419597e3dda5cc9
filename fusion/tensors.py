"""Tensor primitives that several layers need."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.workers import side_by_side

LOG2_E = 1.4426950408889634
CPU_BLOCK_BYTES = 2**21
#: Then a CPU compares with every knot in a quarter of the time that a binary search takes.
FEW_KNOTS, MANY_VALUES = 128, 3000
HOST = torch.device("cpu")


def sorted_values(values: Tensor, where: Tensor | None = None) -> Tensor:
    """Ascending values of a vector, or of those that a mask picks, outside the autograd graph."""
    values = values.detach()
    if not values.is_cpu:
        return (values if where is None else values[where]).sort().values
    # NumPy picks five times faster than torch on a CPU, and sorts ten times faster.
    picked = values.numpy().copy() if where is None else values.numpy()[where.numpy()]
    picked.sort()
    return torch.from_numpy(picked)


def count_below(knots: Tensor, values: Tensor) -> Tensor:
    """Row by row, how many of the ascending knots lie below each value."""
    plain = values.is_cpu and not values.requires_grad and not torch.compiler.is_exporting()
    if not plain or knots.shape[1] > FEW_KNOTS or values.shape[1] < MANY_VALUES:
        return torch.searchsorted(knots.contiguous(), values.detach())
    below = knots.numpy()[:, :, None] < values.numpy()[:, None]
    return torch.from_numpy(below.view(np.uint8).sum(1, dtype=np.uint8)).long()


def largest(rows: Tensor, count: int) -> Tensor:
    """The `count` largest values of each row, in no order. NumPy finds them many times faster."""
    if rows.is_cpu and not rows.requires_grad:
        return torch.from_numpy(np.partition(rows.numpy(), -count)[:, -count:])
    return rows.topk(count, sorted=False).values


@cache
def constants(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made once, since a copy to a GPU waits for all the work before it. It must not be changed."""
    return torch.tensor(values, dtype=dtype, device=device)


def quantiles(ascending: Tensor, levels: Tensor | Sequence[float]) -> Tensor:
    """Nearest-rank quantiles of a sorted vector of any length."""
    levels = torch.as_tensor(levels, dtype=torch.float64, device=ascending.device)
    return ascending[(levels * (len(ascending) - 1)).round().long()]


def block_rows(columns: int, like: Tensor) -> int:
    """Rows in a working block of `columns` columns: cache-sized on a CPU, large on a GPU."""
    budget = CPU_BLOCK_BYTES
    if like.is_cuda:
        budget = torch.cuda.get_device_properties(like.device).total_memory // 64
    return max(1, budget // (max(columns, 1) * like.element_size()))


def in_blocks(function: Callable[..., Tensor], x: Tensor, columns: int, *more: Tensor) -> Tensor:
    """`function(x, *more)`, a block of rows at a time. An exported graph takes any batch whole."""
    if torch.compiler.is_exporting():
        return function(x, *more)
    rows = block_rows(columns, x)
    blocks = list(zip(*(table.split(rows) for table in (x, *more)), strict=True))
    first = function(*blocks[0])
    if first.requires_grad or len(blocks) == 1:
        return torch.cat([first, *(function(*block) for block in blocks[1:])])
    # Small results that stayed between the freed blocks would keep malloc from using them again.
    result = first.new_empty(len(x), *first.shape[1:])
    result[:rows] = first

    def fill(number: int) -> None:
        result[number * rows : (number + 1) * rows] = function(*blocks[number])

    side_by_side(fill, range(1, len(blocks)), x.device)
    return result


def spread(x: Tensor) -> Tensor:
    """The standard deviation of each column, or 1 for a constant one."""
    variance = (x - x.mean(0)).square().mean(0)  # Seven times faster than `std` on a CPU.
    return torch.where(x.amax(0) > x.amin(0), variance, 1.0).sqrt()


def soft_clamp(x: Tensor, low: Tensor, high: Tensor, reach: Tensor | float) -> Tensor:
    """x between the limits. Beyond them it still rises, but never by as much as `reach`."""
    inner = x.clamp(low, high)
    excess = (x - inner).nan_to_num()
    return inner + excess / (1 + excess.abs() / reach)


def as_tensor(values: Any) -> Tensor:
    """A tensor as it is, on its device. An array, a list, a series or a frame goes to the CPU."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, Mapping):
        return torch.stack([as_tensor(column).double() for column in values.values()], 1)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":  # None and pandas's NA are missing values.
            missing = values.isna() if hasattr(values, "isna") else False
            array = np.where(missing, np.nan, array.astype(object)).astype(np.float64)
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"expected numbers, not this {type(values).__name__}: {error}") from None


def moved(value: Any, device: torch.device) -> Any:
    """A tensor on the device, or a named tuple with all its tensors there."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(moved(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value


def permutation(count: int, seed: int, device: torch.device) -> Tensor:
    """A seeded shuffle that is the same on every device."""
    return torch.from_numpy(np.random.default_rng(seed).permutation(count)).to(device)


def sample_per_class(genuine: Tensor, limit: int, seed: int) -> Tensor:
    """Ascending row numbers of at most `limit` genuine and `limit` impostor trials."""
    rows = [mask.nonzero()[:, 0] for mask in (genuine, ~genuine)]
    kept = [r if len(r) <= limit else r[permutation(len(r), seed, r.device)[:limit]] for r in rows]
    return sorted_values(torch.cat(kept))


def owners_of(lengths: Sequence[int], device: torch.device) -> Tensor:
    """For items of these lengths laid end to end, the item that each position belongs to."""
    counts = torch.tensor(lengths, dtype=torch.long, device=device)
    return torch.repeat_interleave(counts, output_size=sum(lengths))


def group_reduce(values: Tensor, groups: Tensor, count: int, how: str = "sum") -> Tensor:
    """The sum, mean, amin or amax of the rows of each group; zero for an empty group."""
    result = values.new_zeros(count, *values.shape[1:])
    shape = (-1, *[1] * (values.dim() - 1))
    if how in ("amin", "amax"):
        index = groups.view(shape).expand_as(values)
        return result.scatter_reduce(0, index, values, how, include_self=False)
    # Each of these adds in a fixed order on one kind of device, and in any order on the other.
    if values.is_cpu or not values.is_floating_point():
        result = result.index_add(0, groups, values)
    else:
        result = result.index_put((groups,), values, accumulate=True)
    if how == "mean":
        sizes = group_reduce(torch.ones_like(groups), groups, count)
        return result / sizes.clamp(min=1).view(shape)
    return result


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` is the first GPU that this build of PyTorch can run, or else the CPU."""
    if name == "auto":
        gpus = [f"cuda:{i}" if i else "cuda" for i in range(torch.cuda.device_count())]
        return torch.device(next((gpu for gpu in gpus if not _fault_of(gpu)), "cpu"))
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'")
    if (device := torch.device(name)).type == "cpu":
        return device
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device={name}: PyTorch finds {count} CUDA devices; use device=cpu")
    if fault := _fault_of(str(name)):
        raise InputError(
            f"device={name}: this build of PyTorch cannot run on it ({fault}); install one that "
            "suits the GPU and its driver, or use device=cpu"
        )
    return device


def _fault_of(gpu: str) -> str:
    """PyTorch also lists a GPU that it has no kernels for, so only running one tells."""
    try:
        torch.ones(1, device=gpu).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return ""
