"""For `model.apply(...)`. Each reaches every prepared module in the model, and no other."""

from torch import nn

from qatc._bundle import Error

NAMES = (
    "freeze_bn_stats",
    "update_bn_stats",
    "enable_observer",
    "disable_observer",
    "enable_fake_quant",
    "disable_fake_quant",
)


def _flip(module: nn.Module, name: str) -> None:
    if not hasattr(module, "qatc_graph"):
        return
    if not hasattr(module, name):
        raise Error(f"{name} is for training; prepare the model with prepare_qat_fx")
    getattr(module, name)()


def freeze_bn_stats(module: nn.Module) -> None:
    """Every batch norm keeps its running statistics, and uses them in training too."""
    _flip(module, "freeze_bn_stats")


def update_bn_stats(module: nn.Module) -> None:
    _flip(module, "update_bn_stats")


def enable_observer(module: nn.Module) -> None:
    _flip(module, "enable_observer")


def disable_observer(module: nn.Module) -> None:
    """The ranges of activations stay as they are."""
    _flip(module, "disable_observer")


def enable_fake_quant(module: nn.Module) -> None:
    _flip(module, "enable_fake_quant")


def disable_fake_quant(module: nn.Module) -> None:
    """Nothing is rounded, as in the float model."""
    _flip(module, "disable_fake_quant")
