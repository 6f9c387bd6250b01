"""A scale for each token, in an int8 module for stock PyTorch.

The compiler builds these functions into the module as TorchScript. PyTorch's dynamic linear finds
one scale for its whole input. So each token is first rounded to [0, 255], where that scale is 1.
"""

import torch
from torch import Tensor


def round_tokens(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The levels of each row along the last axis, and its scale and zero point."""
    low = x.amin(-1, True).clamp_max(0.0)
    scale = ((x.amax(-1, True).clamp_min(0.0) - low) / 255).clamp_min(2.0**-40)
    # Most values are near 0, and would all be off the same way unless 0 is a level.
    zero_point = (-low / scale).round()
    return torch.clamp((x / scale).round() + zero_point, 0.0, 255.0), scale, zero_point


def rescale_tokens(
    products: Tensor, tokens: tuple[Tensor, Tensor, Tensor], weight_sums: Tensor
) -> Tensor:
    """Turns a linear layer's result on the levels of `tokens` into that on their values."""
    _, scale, zero_point = tokens
    return (products - zero_point * weight_sums) * scale
