"""Large fp32 matrix products through oneDNN, on a processor with AVX-512.

PyTorch's own go through MKL, which runs at half the speed on such an AMD processor.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
AVAILABLE = _AVX512 and torch.backends.mkldnn.is_available()
# oneDNN compiles a kernel for each new shape, which fewer multiplications cannot repay.
_LEAST_WORK = 1 << 27


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias`, as `linear` has it."""
    large = left.numel() * len(right) >= _LEAST_WORK
    fp32 = left.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (AVAILABLE and large and fp32 and left.is_cpu):
        return linear(left, right, bias)
    rows = left.contiguous().view(-1, left.shape[-1])
    return _Product.apply(rows, right, bias).view(*left.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        to_left, to_right, to_bias = ctx.needs_input_grad
        return (
            product(gradient, right.T) if to_left else None,
            product(gradient.T, left.T) if to_right else None,
            gradient.sum(0) if to_bias else None,
        )


class _Linear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return product(states, self.weight, self.bias)


def use_in(model: nn.Module) -> None:
    """Have the wide linear layers of a model on the CPU call `product`."""
    for module in model.modules() if AVAILABLE else ():
        if type(module) is nn.Linear and module.weight.numel() > 1 << 16:
            module.__class__ = _Linear
