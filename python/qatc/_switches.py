"""For `model.apply(...)`. Each reaches every prepared module in the model, and no other."""

from torch import nn

from qatc._bundle import Error
from qatc._prepared import PreparedModule


def _flip(model: nn.Module, name: str) -> None:
    for module in model.modules():
        if isinstance(module, PreparedModule):
            module._qatc_switch(name)
        elif "qatc" in module._modules and hasattr(module, "qatc_graph"):  # From torch.jit.load.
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
