"""The contract that every normaliser and fuser keeps."""

import json

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit
from torch.func import functional_call

import fusion
from fusion.registry import describe, rebuild
from fusion.tensors import CPU_BLOCK_BYTES, in_blocks
from tests.support import FUSERS, NORMALIZERS, tensor, two_classes

MAKERS = FUSERS | {name: getattr(fusion, name) for name in NORMALIZERS}


@pytest.fixture(params=MAKERS)
def part(request, device):
    x, labels = two_classes(100, 300)
    return MAKERS[request.param]().fit(tensor(x, device), tensor(labels, device))


def test_gradients_are_right(part, device):
    x = tensor(3 * two_classes(3, 3, seed=1)[0], device).requires_grad_()
    # Away from zero, where a non-negative weight has a corner.
    weights = {n: (p.detach() + 0.01).requires_grad_() for n, p in part.named_parameters()}

    def output(x, *values):
        return functional_call(part, dict(zip(weights, values, strict=True)), x)

    with torch.device(device):
        assert torch.autograd.gradcheck(output, (x, *weights.values()), fast_mode=True)


def test_is_rebuilt_from_its_settings_and_weights(part, device):
    x = tensor(two_classes(5, 5, seed=1)[0], device)
    twin = rebuild(json.loads(json.dumps(describe(part))))
    twin.load_state_dict(part.state_dict())
    assert torch.equal(twin.to(device)(x), part(x))
    assert torch.allclose(part(x)[:1], part(x[:1]))
    assert part(x.float()).dtype == torch.float32


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalisers_rise_strictly_with_useful_slopes_everywhere(name, device):
    x, labels = two_classes()
    x[:, 1], x[:1400, 2] = 7.0, 0.0
    normalizer = getattr(fusion, name)().fit(tensor(x, device), labels)
    grid = tensor(np.linspace(-100, 100, 4001)[:, None].repeat(3, 1), device).requires_grad_()
    (y := normalizer(grid)).sum().backward()
    assert y.isfinite().all() and (y.diff(dim=0) > 0).all()
    assert grid.grad.min() > 1e-4 and grid.grad[[0, -1]].min() > 0.05


def test_z_score_by_hand():
    found = fusion.ZScore().fit(tensor([[1.0], [3.0]]))(tensor([[4.0]]))
    assert found.item() == 2


def test_equalisation_gives_every_input_the_best_ones_distribution():
    x, labels = two_classes(2000, 6000, inputs=2)
    x[:, 0], x[:, 1] = np.exp(x[:, 0]), x[:, 1] + 4 * labels
    y = fusion.HistogramEqualizer().fit(x, labels)(tensor(x)).detach().numpy()
    assert stats.ks_2samp(y[:, 0], stats.zscore(x[:, 1])).statistic < 0.03


def test_impostor_equalisation_gives_the_deviate_of_the_far():
    x, labels = two_classes(100, 50_000, inputs=1)
    equalizer = fusion.ImpostorEqualizer().fit(np.exp(x), labels)
    found = equalizer(tensor(np.exp([[0.0], [2.0], [3.0]])))
    assert found[:, 0].tolist() == pytest.approx([0, 2, 3], abs=0.08)


def test_a_rare_genuine_tail_is_resolved():
    x, labels = two_classes(100, 49_900, inputs=2, gap=6)
    x[:, 1] = np.exp(x[:, 1] - 2 * labels)
    y = fusion.HistogramEqualizer().fit(x, labels)(tensor(x)).detach().numpy()
    assert y[labels, 1].std() > 0.5 and abs(np.median(y[labels, 1] - y[labels, 0])) < 0.7


def test_seventeen_million_scores_are_equalised():
    x, labels = two_classes(1_000_000, 16_000_000, inputs=1)
    found = fusion.HistogramEqualizer().fit(x, labels)(tensor([[1.0]]))
    assert found.item() == pytest.approx((1 - x.mean()) / x.std(), abs=0.02)


@pytest.mark.parametrize("trained", [False, True])
def test_blocks_give_the_whole_with_and_without_gradients(trained):
    x = torch.arange(14.0).view(7, 2).requires_grad_(trained)
    three_rows = CPU_BLOCK_BYTES // 12
    result = in_blocks(torch.mul, x, three_rows, x + 1)
    assert result.equal(x * (x + 1)) and result.requires_grad == trained


@pytest.mark.parametrize("gamma", [0.01, 1, 1e4])
def test_the_monotone_steps_are_sigmoids_however_far_out(gamma, device):
    x, labels = two_classes()
    basis = fusion.KernelSVM(kernel="monotone", gamma=gamma).fit(tensor(x, device), labels).basis
    x[:2] = [[1e6], [-1e6]]
    scores = tensor(x, device).requires_grad_()
    steps = basis(scores)[:, 9:]
    steps.sum().backward()
    position = (x - basis.origin.cpu().numpy()) / basis.span.cpu().numpy()
    sharpness = min(12 * gamma**0.5, 280)
    expected = expit(sharpness * (position[..., None] - np.linspace(-2, 2, 16))) / 4
    assert np.allclose(steps.detach().cpu(), expected.reshape(len(x), -1), rtol=0, atol=1e-12)
    assert scores.grad.isfinite().all()


def test_a_large_batch_is_equalised_as_its_parts_are(device):
    x, labels = two_classes(2000, 6000)
    x = tensor(x.round(1), device)  # Many scores lie on a knot.
    with torch.no_grad():
        equalise = fusion.ImpostorEqualizer().fit(x, labels)
        assert torch.equal(equalise(x), torch.cat([equalise(part) for part in x.split(500)]))
