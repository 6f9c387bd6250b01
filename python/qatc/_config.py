"""qatc's own settings. docs/configuration.md says what each does."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from qatc._bundle import Error


@dataclass(frozen=True)
class QConfig:
    """How a layer is quantized."""

    weight_bits: int = 8
    activation_bits: int = 8
    observer: Literal[
        "default", "min_max", "moving_average", "percentile", "histogram", "learned"
    ] = "default"
    percentile: float = 99.999
    per_channel_weights: bool = True
    pair_safe_weights: bool = True
    keep_float: bool = False
    power_of_two_scales: bool = False
    activations: Literal["default", "static", "per-token"] = "default"
    symmetric: bool = False


FLOAT = QConfig(keep_float=True)
BACKENDS = ("x86", "fbgemm", "onednn", "qnnpack")


def default_qconfig() -> QConfig:
    """8 bits, weights per channel, and ranges from a histogram."""
    return QConfig()


def default_qat_qconfig() -> QConfig:
    """8 bits, weights per channel, and ranges from moving averages."""
    return QConfig()


@dataclass
class QConfigMapping:
    """A QConfig for every layer: the last rule that matches it, or else the global one.

    Wherever a QConfig is taken, None keeps the layers in float.
    """

    global_qconfig: QConfig | None = field(default_factory=QConfig)
    rules: list[tuple[str, Any, QConfig | None]] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def set_global(self, qconfig: QConfig | None) -> QConfigMapping:
        self.global_qconfig = qconfig
        return self

    def set_module_name(self, pattern: str, qconfig: QConfig | None) -> QConfigMapping:
        """`pattern` is a shell pattern on module paths, which covers what is inside them too."""
        self.rules.append(("module", pattern, qconfig))
        return self

    def set_op(self, op: str, qconfig: QConfig | None) -> QConfigMapping:
        self.rules.append(("op", op, qconfig))
        return self

    def set_object_type(self, kind: Any, qconfig: QConfig | None) -> QConfigMapping:
        """As PyTorch's: for the modules of a class, or the calls of a function."""
        self.rules.append(("object_type", kind, qconfig))
        return self

    def set_module_name_regex(self, pattern: str, qconfig: QConfig | None) -> QConfigMapping:
        """As PyTorch's: for the modules whose paths start with a match."""
        self.rules.append(("module_name_regex", pattern, qconfig))
        return self

    def set_outputs(self, *modules: str) -> QConfigMapping:
        """Cuts the model: it gives what these modules return, and ends there."""
        self.outputs = list(modules)
        return self


def get_default_qconfig(backend: str = "x86", version: int = 0) -> QConfig:
    """`default_qconfig`, by PyTorch's name. One model serves every CPU, so all backends give it."""
    if backend not in BACKENDS:
        raise Error(f"there is no backend '{backend}'; use one of {', '.join(BACKENDS)}, or none")
    return default_qconfig()


def get_default_qat_qconfig(backend: str = "x86", version: int = 1) -> QConfig:
    return get_default_qconfig(backend)  # Preparing for training picks the observers for that.


def get_default_qconfig_mapping(backend: str = "x86", version: int = 0) -> QConfigMapping:
    return QConfigMapping(get_default_qconfig(backend))


def get_default_qat_qconfig_mapping(backend: str = "x86", version: int = 1) -> QConfigMapping:
    return QConfigMapping(get_default_qat_qconfig(backend))


def as_config_file(mapping: QConfigMapping) -> dict[str, Any]:
    rules = [{key: name, **asdict(qconfig or FLOAT)} for key, name, qconfig in mapping.rules]
    return {**asdict(mapping.global_qconfig or FLOAT), "outputs": mapping.outputs, "rules": rules}


def with_static_default(config: dict[str, Any]) -> dict[str, Any]:
    """A config file in which whatever has not chosen its activations has static ones."""

    def chosen(settings: dict[str, Any]) -> dict[str, Any]:
        is_open = settings.get("activations") == "default"
        return {**settings, "activations": "static"} if is_open else settings

    rules = [chosen(rule) for rule in config["rules"]]
    return {**chosen({"activations": "default", **config}), "rules": rules}
