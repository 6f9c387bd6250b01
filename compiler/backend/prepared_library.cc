// Where a method has a twin in C++, the two take the same steps in the same precision, so that
// conversion finds exactly the scales, weights and bias that training used.
#include "compiler/backend/prepared_library.h"

namespace qatc::backend {

std::string_view observer_methods() {
  return R"(
def enable_observer(self):
    self.qatc.observer_enabled.fill_(1)

def disable_observer(self):
    self.qatc.observer_enabled.fill_(0)

def _min_max(self, x: Tensor, bounds: Tensor):
    low, high = aten.aminmax(x.detach())
    bounds.copy_(aten.stack([aten.minimum(bounds[0], low), aten.maximum(bounds[1], high)]))

def _moving_average(self, x: Tensor, bounds: Tensor, batches: int):
    low, high = aten.aminmax(x.detach())
    seen = aten.stack([low, high]).float()
    # A plain mean at first, so that the first batch does not linger for hundreds of steps.
    bounds.copy_(seen if batches == 0 else aten.lerp(bounds, seen, max(1.0 / (batches + 1), 0.01)))

def _exponent(self, bounds: Tensor) -> int:
    return int(aten.frexp(aten.maximum(-bounds[0], bounds[1]).clamp_min(2.0 ** -40))[1])

# See passes/histogram.h.
def _histogram(self, x: Tensor, bounds: Tensor, counts: Tensor):
    before = self._exponent(bounds)
    self._min_max(x, bounds)
    if bool(bounds.isfinite().all()):
        exponent = self._exponent(bounds)
        bins = counts.numel()
        if exponent > before:
            centred = aten.arange(bins, device=counts.device) - bins // 2
            merged = aten.div(centred, 1 << min(exponent - before, 30), rounding_mode="floor")
            counts.copy_(aten.zeros_like(counts).index_add_(0, merged + bins // 2, counts))
        # Not histc, which is several times slower, and stops counting at 2^24.
        for part in x.detach().flatten().split(1 << 18):
            places = (part.float() * (bins / 2.0 ** (exponent + 1))).floor_().add_(bins // 2)
            counts.add_(aten.bincount(places.short(), None, bins))
)";
}

std::string_view training_methods() {
  return R"(
def freeze_bn_stats(self):
    self.qatc.bn_frozen.fill_(1)

def update_bn_stats(self):
    self.qatc.bn_frozen.fill_(0)

def enable_fake_quant(self):
    self.qatc.fake_quant_enabled.fill_(1)

def disable_fake_quant(self):
    self.qatc.fake_quant_enabled.fill_(0)

# The twin of power_of_two_from, with a straight-through gradient. Both steps of that are exact.
def _power_of_two(self, scale: Tensor) -> Tensor:
    plain = scale.detach()
    fraction = aten.frexp(plain)[0]
    return scale + (aten.where(fraction == 0.5, plain, plain / fraction) - plain)

# The twin of Rounding::covering. The zero point is not yet rounded.
def _quantization(self, bounds: Tensor, top: int, power_of_two: bool) -> Tuple[Tensor, Tensor]:
    low = bounds[0].clamp_max(0.0)
    scale = ((bounds[1].clamp_min(0.0) - low) / top).clamp_min(2.0 ** -40)
    return self._power_of_two(scale) if power_of_two else scale, -low / scale

def _fake_quant(self, x: Tensor, bounds: Tensor, top: int,
                power_of_two: bool) -> Tuple[Tensor, Tensor]:
    scale, zero_point = self._quantization(bounds, top, power_of_two)
    return aten.fake_quantize_per_tensor_affine(x, scale, zero_point.round().int(), 0, top), scale

# Where learning starts: the best of some narrower copies of the first batch's range.
def _fit_range(self, x: Tensor, start: Tensor, top: int, power_of_two: bool):
    values = x.detach().flatten().float()
    low, high = aten.aminmax(values)
    whole = aten.stack([low.clamp_max(0.0), high.clamp_min(0.0)])
    if bool(whole.isfinite().all()):
        sample = values[::(values.numel() >> 17) | 1]
        errors = [(self._fake_quant(sample, whole * 0.9 ** i, top, power_of_two)[0] - sample)
                  .square().sum() for i in range(24)]
        whole = whole * 0.9 ** int(aten.stack(errors).argmin())
    start.copy_(whole)

# Each end of the range is its start times exp(stretch). Only the stretch is a parameter, so it
# begins the same on every rank, and weight decay draws it towards the start, not towards 0.
def _learned_fake_quant(self, x: Tensor, bounds: Tensor, start: Tensor, stretch: Tensor, top: int,
                        power_of_two: bool, learn: bool) -> Tuple[Tensor, Tensor]:
    if learn:
        ends = start * stretch.exp()
        bounds.copy_(ends.detach())
    else:
        ends = bounds + 0.0 * stretch  # DistributedDataParallel wants a gradient for it.
    scale, zero_point = self._quantization(ends, top, power_of_two)
    rounded = aten._fake_quantize_learnable_per_tensor_affine(
        x, scale.view(1), zero_point.view(1), 0, top, 1.0)
    return rounded, scale.detach()

def _by_row(self, values: Tensor, weight: Tensor) -> Tensor:
    return values.view([-1] + [1] * (weight.dim() - 1))

def _gain(self, gamma: Optional[Tensor], variance: Tensor, eps: float) -> Tensor:
    deviation = (variance.double() + eps).sqrt()
    return deviation.reciprocal() if gamma is None else gamma.double() / deviation

# The twin of fold_bn.
def _fold(self, weight: Tensor, bias: Tensor, gamma: Optional[Tensor],
          beta: Optional[Tensor], mean: Tensor, variance: Tensor, eps: float) -> Tuple[Tensor, Tensor]:
    gain = self._gain(gamma, variance, eps)
    shift = (bias.double() - mean.double()) * gain
    if beta is not None:
        shift = shift + beta.double()
    return weight * self._by_row(gain.float(), weight), shift.float()

def _largest(self, values: Tensor) -> Tensor:
    rows = values.flatten(1)
    return aten.maximum(rows.amax(1), -rows.amin(1)).double()

# The twin of weight_scales. `offset` is |bias| / input scale.
def _weight_scale(self, weight: Tensor, offset: Optional[Tensor], top: int, per_channel: bool,
                  pair_safe: bool, power_of_two: bool) -> Tensor:
    largest = self._largest(weight)
    scale = largest / top
    inputs = weight.size(1)
    depth = weight.numel() // weight.size(0)
    if pair_safe and 2 * top > 128:
        if inputs > 1:
            pairs = weight[:, 0:inputs - 1:2] + weight[:, 1::2]
            scale = aten.maximum(scale, self._largest(pairs) / 127)
        if inputs % 2 == 1 and depth > inputs:
            flat = weight.movedim(1, -1).flatten(1)
            scale = aten.maximum(scale, self._largest(flat[:, 0:depth - 1:2] + flat[:, 1::2]) / 127)
    worst_sum = 255.0 * depth * largest
    if offset is not None:
        worst_sum = offset + worst_sum
    room = 2.0 ** 31 - 2.0 ** 16 - 128.0 * depth
    scale = aten.maximum(scale, worst_sum / room).clamp_min(2.0 ** -40).float()
    if power_of_two:
        scale = self._power_of_two(scale)
    return scale if per_channel else scale.max().expand_as(scale)

def _round_weight(self, weight: Tensor, scale: Tensor) -> Tensor:
    step = self._by_row(scale, weight)
    return (weight * step.reciprocal()).round_().mul_(step)

# The twin of quantize_weights, with straight-through gradients.
def _quantize_layer(self, weight: Tensor, bias: Tensor, input_scale: Tensor, top: int,
                    per_channel: bool, pair_safe: bool,
                    power_of_two: bool) -> Tuple[Tensor, Tensor]:
    plain, wide = weight.detach(), bias.detach().double()
    offset = wide.abs() / input_scale.double()
    scale = self._weight_scale(plain, offset, top, per_channel, pair_safe, power_of_two)
    step = (input_scale * scale).double()
    rounded_bias = bias + ((wide / step).round() * step - wide).float()
    return self._round_weight(plain, scale).sub_(plain) + weight, rounded_bias

def _quantize_table(self, table: Tensor, top: int, per_channel: bool, pair_safe: bool,
                    power_of_two: bool) -> Tensor:
    plain = table.detach()
    scale = self._weight_scale(plain, None, top, per_channel, pair_safe, power_of_two)
    return self._round_weight(plain, scale).sub_(plain) + table

# The weight of a layer whose batch norm is live: rounded as it will be once that is folded in.
# With a free scale for each channel the gain cancels. Otherwise a channel of no gain stays unrounded.
def _live_weight(self, weight: Tensor, gamma: Optional[Tensor], variance: Tensor, eps: float,
                 top: int, per_channel: bool, pair_safe: bool, power_of_two: bool) -> Tensor:
    plain = weight.detach()
    if per_channel and not power_of_two:
        scale = self._weight_scale(plain, None, top, True, pair_safe, False)
    else:
        gain = self._gain(gamma, variance, eps).detach().float().abs()
        folded = plain * self._by_row(gain, plain)
        scale = self._weight_scale(folded, None, top, per_channel, pair_safe, power_of_two)
        scale = aten.where(gain > 2.0 ** -40, scale / gain.clamp_min(2.0 ** -40), 2.0 ** -40)
    return self._round_weight(plain, scale).sub_(plain) + weight
)";
}

}  // namespace qatc::backend
