"""The name of a matcher's weights, which every verification asks for."""

from torch import nn

from fusion.io.checkpoints import bytes_of, digest


class WeightsDigest:
    """Hashes a module's weights only if they differ from a copy of those that it last hashed.

    Comparing takes a tenth of the time of hashing. PyTorch's version counters would take none, but
    they miss a change that is made through `.data` or NumPy.
    """

    def __init__(self) -> None:
        self._last: tuple[object, str] = None, ""

    def __call__(self, module: nn.Module) -> str:
        weights = sorted(module.state_dict().items())
        layout = [(name, tensor.dtype, tensor.shape) for name, tensor in weights]
        contents = [bytes_of(tensor) for _, tensor in weights]
        hashed, found = self._last
        # A bytearray on the left compares whole blocks of memory, and so takes NaN to equal NaN.
        if hashed != (layout, contents):
            found = digest(weights)
            self._last = (layout, [bytearray(content) for content in contents]), found
        return found
