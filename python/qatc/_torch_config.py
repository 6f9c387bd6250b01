"""Reads the settings of torch.ao.quantization. What qatc cannot honour is named."""

from __future__ import annotations

import glob
import operator
import re
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parameter import is_lazy

from qatc._bundle import Error
from qatc._compiler import warn
from qatc._config import QConfig, QConfigMapping

OBSERVERS = {
    "MinMaxObserver": "min_max",
    "MovingAverageMinMaxObserver": "moving_average",
    "HistogramObserver": "histogram",
}
WEIGHT_OBSERVERS = {
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
    "PerChannelMinMaxObserver",
    "MovingAveragePerChannelMinMaxObserver",
}
OPS = {
    "add": [operator.add, torch.add, "add", "add_"],
    "cat": [torch.cat],
    "conv2d": [functional.conv1d, functional.conv2d, functional.conv3d],
    "linear": [functional.linear],
    "matmul": [operator.matmul, torch.matmul, torch.bmm],
    "mul": [operator.mul, torch.mul, "mul", "mul_"],
}


def _refuse(what: str) -> Error:
    return Error(f"qatc cannot honour {what}; use qatc.QConfig or qatc.QConfigMapping")


def _observer(make: Any) -> Any:
    made = make()
    return getattr(made, "activation_post_process", made)


def _bits(observer: Any, role: str) -> int:
    levels = observer.quant_max - observer.quant_min + 1
    bits = (levels - 1).bit_length()
    if levels < 2**bits - 1 or not 2 <= bits <= 8:
        raise _refuse(f"{role} from {observer.quant_min} to {observer.quant_max}")
    return bits


def _settings(qconfig: Any, training: bool) -> QConfig | None:
    if qconfig is None or isinstance(qconfig, QConfig):
        return qconfig
    if not hasattr(qconfig, "activation") or not hasattr(qconfig, "weight"):
        raise _refuse(f"a {type(qconfig).__name__} as a qconfig")
    activation, weight = _observer(qconfig.activation), _observer(qconfig.weight)
    if getattr(activation, "is_dynamic", False):
        raise _refuse("dynamic quantization")
    for observer, role, known in (
        (activation, "activations", OBSERVERS),
        (weight, "weights", WEIGHT_OBSERVERS),
    ):
        if type(observer).__name__ not in known:
            raise _refuse(f"{type(observer).__name__} for {role}")
    if activation.qscheme not in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        raise _refuse(f"{activation.qscheme} activations")
    if weight.qscheme not in (torch.per_tensor_symmetric, torch.per_channel_symmetric):
        raise _refuse(f"{weight.qscheme} weights")
    name: Any = OBSERVERS[type(activation).__name__]
    settings = QConfig(
        _bits(weight, "weights"),
        _bits(activation, "activations"),
        name,
        per_channel_weights=weight.qscheme == torch.per_channel_symmetric,
        symmetric=activation.qscheme == torch.per_tensor_symmetric,
    )
    if activation.reduce_range:
        warn("qatc leaves out reduce_range: its weights cannot saturate on any CPU")
        settings = replace(settings, activation_bits=settings.activation_bits + 1)
    if training and name == "histogram":
        warn("HistogramObserver is for calibration; training uses qatc's default observer instead")
        settings = replace(settings, observer="default")
    return settings


def _is_stock_rule(kind: Any, qconfig: Any) -> bool:
    """PyTorch's default mappings have rules that describe its kernels, not the user's wishes."""
    from torch.ao import quantization

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return qconfig is not None and any(
            quantization.qconfig_equals(make(engine).object_type_qconfigs.get(kind), qconfig)
            for make in (
                quantization.get_default_qconfig_mapping,
                quantization.get_default_qat_qconfig_mapping,
            )
            for engine in ("x86", "qnnpack", "onednn")
        )


def _is_of_class(module: nn.Module, kind: type) -> bool:
    if hasattr(module, "original_name"):  # TorchScript keeps the name alone.
        return bool(module.original_name == kind.__name__)
    return nn.utils.parametrize.type_before_parametrizations(module) is kind


def _is_layer(module: nn.Module) -> bool:
    weight = getattr(module, "weight", None)
    return isinstance(weight, torch.Tensor) and not is_lazy(weight) and weight.dim() > 1


def _from_dict(
    rules: dict[str, Any], model: nn.Module, training: bool, is_whole: bool = True
) -> QConfigMapping:
    """In PyTorch only a rule by name reaches into a module, and one for a function does not reach
    the modules that call it. Here all do. So if these rules are the whole config, a layer that they
    would wrongly reach gets one of its own."""
    for key in rules.keys() - {"", "object_type", "module_name_regex", "module_name"}:
        if rules[key]:
            raise _refuse(f"the key '{key}'")
    mapping = QConfigMapping(_settings(rules.get(""), training))
    modules = dict(model.named_modules())
    chosen: dict[str, QConfig | None] = {}

    for kind, qconfig in rules.get("object_type", ()):
        if not isinstance(qconfig, QConfig) and _is_stock_rule(kind, qconfig):
            continue
        if isinstance(kind, type):
            paths = [path for path, module in modules.items() if _is_of_class(module, kind)]
            chosen |= dict.fromkeys(paths, _settings(qconfig, training) if paths else None)
        elif op := next((op for op, spellings in OPS.items() if kind in spellings), None):
            mapping.set_op(op, _settings(qconfig, training))
        else:
            raise _refuse(f"a rule for {getattr(kind, '__name__', kind)}")
    for pattern, qconfig in reversed(list(rules.get("module_name_regex", ()))):  # The first wins.
        paths = [path for path in modules if re.match(pattern, path)]
        if not paths:
            raise Error(f"no module matches the regular expression '{pattern}'")
        chosen |= dict.fromkeys(paths, _settings(qconfig, training))

    by_op = {op: settings for _, op, settings in mapping.rules}
    for path, module in modules.items() if is_whole else ():
        if path in chosen or not _is_layer(module):
            continue
        op = "linear" if module.weight.dim() == 2 else "conv2d"
        around = [chosen[each] for each in chosen if not each or path.startswith(f"{each}.")]
        if any(
            x != mapping.global_qconfig for x in [*around, *([by_op[op]] if op in by_op else [])]
        ):
            chosen[path] = mapping.global_qconfig

    named = [(path, _settings(qconfig, training)) for path, qconfig in rules.get("module_name", ())]
    for some in (chosen.items(), named):
        for path, settings in sorted(some, key=lambda rule: rule[0].count(".") + bool(rule[0])):
            # Such modules leave no layer for a rule to match.
            if not isinstance(modules.get(path), nn.Identity):
                mapping.set_module_name(glob.escape(path) or "*", settings)
    return mapping


def read_config(config: Any, model: nn.Module, training: bool) -> QConfigMapping:
    """Takes qatc's or PyTorch's QConfig or QConfigMapping, or a dict such as {"": qconfig}."""
    if isinstance(config, QConfigMapping):
        mapping = QConfigMapping(_settings(config.global_qconfig, training), [], config.outputs)
        for key, name, qconfig in config.rules:
            if key in ("module", "op"):
                mapping.rules.append((key, name, _settings(qconfig, training)))
            else:
                mapping.rules += _from_dict({key: [(name, qconfig)]}, model, training, False).rules
        return mapping
    if hasattr(config, "to_dict"):
        config = config.to_dict()
    if isinstance(config, dict):
        return _from_dict(config, model, training)
    return QConfigMapping(_settings(config, training) or QConfig())
