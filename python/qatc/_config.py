"""qatc's own settings. docs/configuration.md says what each does."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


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


FLOAT = QConfig(keep_float=True)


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
    rules: list[tuple[str, str, QConfig | None]] = field(default_factory=list)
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

    def set_outputs(self, *modules: str) -> QConfigMapping:
        """Cuts the model: it gives what these modules return, and ends there."""
        self.outputs = list(modules)
        return self


def as_config_file(mapping: QConfigMapping) -> dict[str, Any]:
    rules = [{key: name, **asdict(qconfig or FLOAT)} for key, name, qconfig in mapping.rules]
    return {**asdict(mapping.global_qconfig or FLOAT), "outputs": mapping.outputs, "rules": rules}
