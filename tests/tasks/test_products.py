"""oneDNN's products against PyTorch's own. They are right on any x86 processor."""

import numpy as np
import pytest
import torch
from torch.nn.functional import linear

from fedlib.data import Example
from fedlib.tasks import full_gradient
from fedlib.tasks.fast import products

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here"
)


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(products, "AVAILABLE", True)
    monkeypatch.setattr(products, "_LEAST_WORK", 1)


@pytest.mark.parametrize("shape", [(6,), (1, 6), (5, 6), (2, 5, 6)])
@pytest.mark.parametrize("biased", [True, False])
def test_values_and_two_derivatives_equal_those_of_linear(shape, biased):
    torch.manual_seed(0)
    leaves = [
        torch.randn(size, requires_grad=True) for size in ((*shape, 2), (7, 6), 7)
    ]
    leaves, found = leaves[: 2 + biased], []
    for function in (products.product, linear):
        result = function(leaves[0][..., 0], *leaves[1:]).relu_()
        first = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(each.sum() for each in first), leaves)
        found.append((result, first, second))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "electra"])
def test_a_wide_model_uses_them_unless_the_fast_path_is_off(encoder_task, architecture):
    text = " ".join(f"w{n}" for n in np.random.default_rng(0).integers(200, size=60))
    gradients = []
    for on in (True, False):
        task = encoder_task("masked-lm", architecture, fast_path=on, hidden_size=264)
        with torch.profiler.profile() as seen:
            rows = task.encode([Example(text, "en")])
            gradients.append(full_gradient(task, rows, 1, 0))
        assert any("_linear_pointwise" in event.name for event in seen.events()) == on
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
