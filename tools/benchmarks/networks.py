"""The networks that the benchmarks time.

Their weights are random, unless the name is one of timm's with a tag, as `resnet18.a1_in1k` is.
That matters where a kernel skips zeros, of which a trained network's ReLUs leave more.
"""

import timm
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


class OneOutput(nn.Module):
    """A Hugging Face model that takes tensors in order, and gives its first output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(512, 512, 2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[0]


TRANSFORMERS = ("minilm", "bert", "vit", "whisper")


def transformer(name: str, size: int) -> nn.Module:
    """Hugging Face's classes, whose graphs the peers have patterns for."""
    import transformers

    if name == "vit":
        return OneOutput(
            transformers.ViTForImageClassification(
                transformers.ViTConfig(image_size=size, num_labels=1000)
            )
        )
    if name == "whisper":  # The encoder of Whisper-tiny.
        config = transformers.WhisperConfig(max_source_positions=size // 2)
        return OneOutput(transformers.WhisperModel(config).encoder)
    small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    config = transformers.BertConfig(**small if name == "minilm" else {})
    return OneOutput(transformers.BertModel(config, add_pooling_layer=False))


def samples(name: str, count: int, size: int) -> Tensor:
    """`size` counts the tokens of a text, frames of speech, steps, or the side of an image."""
    if name in ("minilm", "bert"):
        return torch.randint(30000, (count, size))
    if name == "lstm":
        return torch.randn(count, size, 512)
    return torch.randn((count, 80, size) if name == "whisper" else (count, 3, size, size))


def construct(name: str) -> nn.Module:
    if name == "unet++":
        return UNetPlusPlus()
    if name == "lstm":
        return Lstm()
    if name in torchvision.models.list_models(torchvision.models.segmentation):
        return MainOutput(torchvision.models.get_model(name, weights_backbone=None))
    if name in ("googlenet", "inception_v3"):
        return torchvision.models.get_model(name, aux_logits=False, init_weights=False)
    return torchvision.models.get_model(name)


def build(name: str, images: Tensor) -> nn.Module:
    """A network in eval mode. An untrained one has the batch norm statistics of `images`."""
    torch.manual_seed(0)
    if name in TRANSFORMERS:
        return transformer(name, images.size(-1)).eval()
    if "." in name:
        return timm.create_model(name, pretrained=True).eval()
    model = construct(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(images)
    return model.eval()
