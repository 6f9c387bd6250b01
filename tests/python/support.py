"""What the tests of the package share."""

import torch
from conftest import outputs
from torch import nn


def entries(model, word):
    """The tensors of the state dict that have `word` in their names, as one copy."""
    return torch.cat([x.flatten() for name, x in model.state_dict().items() if word in name])


def statistics(model):
    return entries(model, ".running_")


def ranges(model):
    return entries(model, ".range")


def block(inputs, channels):
    return nn.Sequential(
        nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )


def train(model, *inputs, steps=3, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        leaves = torch.utils._pytree.tree_leaves(model(*inputs))
        sum(y.float().square().mean() for y in leaves).backward()
        optimizer.step()
    return model


def share_of_equal_rows(first, second, *inputs):
    """Two exact models differ only where a value is within float rounding of a tie, which spoils
    that one sample. A wrong rounding anywhere spoils every sample."""
    shares = []
    for x, y in zip(outputs(first, *inputs), outputs(second, *inputs), strict=True):
        assert x.shape == y.shape
        error = (x - y).abs().reshape(len(x), -1).amax(1)
        shares.append((error <= 1e-5 * x.abs().max()).float().mean().item())
    return min(shares)
