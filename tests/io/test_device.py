import pytest
import torch

from fusion import InputError
from fusion.tensors import choose_device


def install_gpus(monkeypatch, count, usable):
    def ones(size, device):
        if device not in usable:
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with more")
        return torch.zeros(size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(
    ("count", "usable", "chosen"),
    [(0, [], "cpu"), (1, [], "cpu"), (2, ["cuda", "cuda:1"], "cuda"), (2, ["cuda:1"], "cuda:1")],
)
def test_auto_takes_the_first_gpu_that_runs(count, usable, chosen, monkeypatch):
    install_gpus(monkeypatch, count, usable)
    assert choose_device("auto") == torch.device(chosen)


def test_asking_for_a_gpu_that_cannot_run_is_one_line(monkeypatch):
    install_gpus(monkeypatch, 1, [])
    with pytest.raises(InputError, match=r"^device=cuda: .*no kernel image.*use device=cpu$"):
        choose_device("cuda")
