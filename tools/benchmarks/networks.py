"""The networks that the benchmarks time. Their weights are random, which does not change a time."""

import torch
import torchvision
from torch import Tensor, nn


def double_conv(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [
            nn.Conv2d(channels, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


class UNetPlusPlus(nn.Module):
    """Zhou et al., 2018. Each map joins all earlier maps of its size and the one below it."""

    def __init__(self, levels: int = 5, classes: int = 29) -> None:
        super().__init__()
        widths = [32 << level for level in range(levels)]
        self.down = nn.ModuleList(map(double_conv, [3, *widths], widths))
        self.across = nn.ModuleList(
            nn.ModuleList(double_conv((step + 2) * width, width) for width in widths[:-step])
            for step in range(1, levels)
        )
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows: list[list[Tensor]] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if rows else x)
            rows.append([x])
        for blocks in self.across:
            for level, block in enumerate(blocks):
                below = nn.functional.interpolate(
                    rows[level + 1][-1], scale_factor=2, mode="bilinear", align_corners=True
                )
                rows[level].append(block(torch.cat([*rows[level], below], 1)))
        return self.head(rows[0][-1])


class MainOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)["out"]


def construct(name: str) -> nn.Module:
    if name == "unet++":
        return UNetPlusPlus()
    if name in torchvision.models.list_models(torchvision.models.segmentation):
        return MainOutput(torchvision.models.get_model(name, weights_backbone=None))
    if name in ("googlenet", "inception_v3"):
        return torchvision.models.get_model(name, aux_logits=False, init_weights=False)
    return torchvision.models.get_model(name)


def build(name: str, images: Tensor) -> nn.Module:
    """`unet++` or a torchvision model, in eval mode, with the batch norm statistics of `images`."""
    torch.manual_seed(0)
    model = construct(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(images)
    return model.eval()
