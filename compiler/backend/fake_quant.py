"""Observers and fake quantization: the one text that training runs.

The Python package imports this file, and the compiler builds it into each prepared module as
TorchScript, from the first function on. So it keeps to what both can run: stock ops through `torch`
alone, no constants at the top level, and no device by name. But for `count_values`, which is for
calibration, nothing here reads a value back to the host.

A range is [low, high]; low above high means that it has seen no data. Where a function has a twin
in C++, the two take the same steps in the same precision, so that conversion finds exactly the
scales, weights and bias that training used.
"""

from __future__ import annotations

import torch
from torch import Tensor


def extremes(x: Tensor) -> Tensor:
    low, high = torch.aminmax(x.detach())
    return torch.stack([low, high]).float()


def union(bounds: Tensor, other: Tensor) -> Tensor:
    return torch.stack([torch.minimum(bounds[0], other[0]), torch.maximum(bounds[1], other[1])])


def moving_average(bounds: Tensor, x: Tensor, batches: int) -> Tensor:
    # A plain mean at first, so that the first batch does not linger for hundreds of steps.
    share = max(1.0 / (batches + 1), 0.01)
    latest = extremes(x)
    return torch.where(bounds[0] > bounds[1], latest, torch.lerp(bounds.float(), latest, share))


def histogram_exponent(bounds: Tensor) -> int:
    return int(torch.frexp(torch.maximum(-bounds[0], bounds[1]).clamp_min(2.0**-40))[1])


def widen_histogram(counts: Tensor, before: Tensor, after: Tensor) -> None:
    """Merges bins, so that counts for the range `before` are for `after`: passes/histogram.h."""
    growth = histogram_exponent(after) - histogram_exponent(before)
    if growth > 0:
        half = counts.numel() // 2
        centred = torch.arange(2 * half, device=counts.device) - half
        merged = torch.div(centred, 1 << min(growth, 30), rounding_mode="floor")
        counts.copy_(torch.zeros_like(counts).index_add_(0, merged + half, counts))


def count_values(bounds: Tensor, x: Tensor, counts: Tensor) -> Tensor:
    """Adds `x` to a histogram, and gives the range that holds it too."""
    wider = union(bounds, extremes(x))
    if bool(wider.isfinite().all()):
        widen_histogram(counts, bounds, wider)
        bins = counts.numel()
        density = bins / 2.0 ** (histogram_exponent(wider) + 1)
        # Not histc, which is several times slower, and stops counting at 2^24.
        for part in x.detach().flatten().split(1 << 18):
            places = (part.float() * density).floor_().add_(bins // 2)
            counts.add_(torch.bincount(places.short(), None, bins))
    return wider


def sum_tokens(x: Tensor) -> Tensor:
    """The sum of each channel of the last axis, and then the number of tokens."""
    rows = x.detach().flatten(0, -2).float()
    return torch.cat([rows.sum(0), rows.new_full([1], rows.size(0))])


def sum_channels(x: Tensor, axis: int) -> Tensor:
    """The sum of each channel along an axis that counts from the end, and then how many terms."""
    runs = x.detach().float().flatten(axis + 1) if axis < -1 else x.detach().float().unsqueeze(-1)
    sums = runs.sum(-1).reshape([-1, x.size(axis)]).sum(0)
    return torch.cat([sums, sums.new_full([1], x.numel() // x.size(axis))])


def to_power_of_two(scale: Tensor) -> Tensor:
    """The twin of power_of_two_from, with a straight-through gradient. Both steps are exact."""
    plain = scale.detach()
    fraction = torch.frexp(plain)[0]
    return scale + (torch.where(fraction == 0.5, plain, plain / fraction) - plain)


def step_size(span: Tensor, steps: int) -> Tensor:
    """CUDA divides by a plain number through its reciprocal, which can be off in the last bit. That
    bit decides the zero point of a range [-x, x], which lies on a tie."""
    return (span / torch.full_like(span, steps)).clamp_min(2.0**-40)


def quantization(
    bounds: Tensor, top: int, power_of_two: bool, symmetric: bool
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point, which is not yet rounded. The twin of Rounding::covering."""
    low, high = bounds[0].float().clamp_max(0.0), bounds[1].float().clamp_min(0.0)
    if symmetric:
        middle = (top + 1) // 2
        scale = torch.maximum(step_size(-low, middle), step_size(high, middle - 1))
        zero_point = torch.full_like(scale, middle)
    else:
        scale = step_size(high - low, top)
        zero_point = -low / scale
    return to_power_of_two(scale) if power_of_two else scale, zero_point


def activation_scale(bounds: Tensor, top: int, power_of_two: bool, symmetric: bool) -> Tensor:
    return quantization(bounds.detach(), top, power_of_two, symmetric)[0]


def fake_quant(x: Tensor, bounds: Tensor, top: int, power_of_two: bool, symmetric: bool) -> Tensor:
    """Rounds `x` to the levels 0 to `top` of a range, with a straight-through gradient.

    A range that takes a gradient gets that of LSQ+ (Bhalgat et al., 2020). PyTorch's own op for
    that is not used, because it reads the scale on the host.
    """
    scale, zero_point = quantization(bounds, top, power_of_two, symmetric)
    zero_point = zero_point + (zero_point.round() - zero_point).detach()
    step, origin, plain = scale.detach(), zero_point.detach(), x.detach().float()
    clipped = torch.clamp(plain, -origin * step, (top - origin) * step)
    # The backward pass keeps a mask, and neither `x` nor the result: both may be written in place.
    if scale.requires_grad:
        inside, levels = clipped == plain, clipped * step.reciprocal()
        clipped = torch.where(inside, x.float(), clipped + (origin - zero_point) * step)
        clipped = torch.addcmul(clipped, levels.round().sub_(levels * inside), scale - step)
    elif x.requires_grad:
        clipped = torch.where(clipped == plain, x.float(), clipped)
    clipped.detach().mul_(step.reciprocal()).round_().mul_(step)
    return clipped.to(x.dtype)


def passing_gradient(x: Tensor, rounded: Tensor) -> Tensor:
    return x + (rounded - x.detach().float()).to(x.dtype)


def token_range(x: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The low end and the scale of each row along the last axis: TokenScale::covering."""
    low = x.amin(-1, True).clamp_max(0.0)
    return low, step_size(x.amax(-1, True).clamp_min(0.0) - low, top)


def fake_quant_tokens(x: Tensor, top: int) -> Tensor:
    plain = x.detach().float()
    low, scale = token_range(plain, top)
    zero_point = (-low / scale).round()
    levels = torch.clamp((plain * scale.reciprocal()).round(), -zero_point, top - zero_point)
    return passing_gradient(x, levels * scale)


def round_symmetric(x: Tensor, largest: Tensor) -> Tensor:
    scale = step_size(largest, 127)
    return passing_gradient(x, (x.detach().float() * scale.reciprocal()).round() * scale)


def fake_quant_keys(x: Tensor, axis: int) -> Tensor:
    """Each key, whose values lie along `axis`, has a scale at which it is pair-safe."""
    plain = x.detach().float().movedim(axis, -1)
    pairs = plain[..., 0 : plain.size(-1) - 1 : 2] + plain[..., 1::2]
    return round_symmetric(x, torch.cat([plain, pairs], -1).abs().amax(-1, True).movedim(-1, axis))


def fake_quant_values(x: Tensor) -> Tensor:
    """Each channel of a head's values has a scale."""
    return round_symmetric(x, x.detach().float().abs().amax(-2, True))


def convolve_windows(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    top: int,
) -> Tensor:
    """A convolution that rounds each window as a token."""
    windows = torch.constant_pad_nd(x, [padding[1], padding[1], padding[0], padding[0]])
    for side in range(2):
        reach = (weight.size(2 + side) - 1) * dilation[side] + 1
        windows = windows.unfold(2 + side, reach, stride[side])[..., :: dilation[side]]
    tokens = fake_quant_tokens(windows.movedim(1, 3).flatten(3), top)
    result = torch.matmul(tokens, weight.flatten(1).t())
    return (result if bias is None else result + bias).movedim(3, 1)


def fit_range(x: Tensor, top: int, power_of_two: bool, symmetric: bool) -> Tensor:
    """Where a learned range starts: the best of some narrower copies of a batch's range."""
    values = x.detach().flatten().float()
    whole = union(extremes(values), values.new_zeros([2]))
    sample = values[:: (values.numel() >> 17) | 1]
    ranges = [whole * 0.9**i for i in range(24)]
    errors = [
        (fake_quant(sample, r, top, power_of_two, symmetric) - sample).square().sum()
        for r in ranges
    ]
    return torch.stack(ranges).index_select(0, torch.stack(errors).argmin().view([1]))[0]


def learned_range(start: Tensor, stretch: Tensor) -> Tensor:
    """Only the stretch is a parameter. So it begins the same on every rank, and weight decay draws
    the range towards its start, not towards 0."""
    return start * stretch.exp()


def held_range(bounds: Tensor, stretch: Tensor) -> Tensor:
    """A learned range that is frozen. DistributedDataParallel still wants a gradient for it."""
    return bounds + 0.0 * stretch


def by_row(values: Tensor, weight: Tensor) -> Tensor:
    return values.view([-1] + [1] * (weight.dim() - 1))


def norm_gain(gamma: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    deviation = (variance.double() + eps).sqrt()
    return deviation.reciprocal() if gamma is None else gamma.double() / deviation


def folded_bias(bias: Tensor, gain: Tensor, beta: Tensor | None, mean: Tensor) -> Tensor:
    shift = (bias.double() - mean.double()) * gain
    if beta is not None:
        shift = shift + beta.double()
    return shift.float()


def fold(
    weight: Tensor, bias: Tensor, gain: Tensor, beta: Tensor | None, mean: Tensor
) -> tuple[Tensor, Tensor]:
    """The twin of fold_bn."""
    return weight * by_row(gain.float(), weight), folded_bias(bias, gain, beta, mean)


def largest_in_rows(values: Tensor) -> Tensor:
    rows = values.flatten(1)
    return torch.maximum(rows.amax(1), -rows.amin(1)).double()


def weight_scale(
    weight: Tensor,
    offset: Tensor | None,
    top: int,
    per_channel: bool,
    pair_safe: bool,
    power_of_two: bool,
) -> Tensor:
    """The twin of weight_scales. `offset` is |bias| / input scale."""
    largest = largest_in_rows(weight)
    scale = largest / top
    inputs = weight.size(1)
    depth = weight.numel() // weight.size(0)
    if pair_safe and 2 * top > 128:
        if inputs > 1:
            pairs = weight[:, 0 : inputs - 1 : 2] + weight[:, 1::2]
            scale = torch.maximum(scale, largest_in_rows(pairs) / 127)
        if inputs % 2 == 1 and depth > inputs:
            flat = weight.movedim(1, -1).flatten(1)
            pairs = flat[:, 0 : depth - 1 : 2] + flat[:, 1::2]
            scale = torch.maximum(scale, largest_in_rows(pairs) / 127)
    worst_sum = 255.0 * depth * largest
    if offset is not None:
        worst_sum = offset + worst_sum
    room = 2.0**31 - 2.0**16 - 128.0 * depth
    scale = torch.maximum(scale, worst_sum / room).clamp_min(2.0**-40).float()
    if power_of_two:
        scale = to_power_of_two(scale)
    return scale if per_channel else scale.max().expand_as(scale)


def round_weight(weight: Tensor, scale: Tensor) -> Tensor:
    """With a straight-through gradient."""
    plain, step = weight.detach(), by_row(scale, weight)
    return (plain * step.reciprocal()).round_().mul_(step).sub_(plain) + weight


def quantize_layer(
    weight: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    top: int,
    per_channel: bool,
    pair_safe: bool,
    power_of_two: bool,
) -> tuple[Tensor, Tensor]:
    """The twin of quantize_weights, with straight-through gradients."""
    wide = bias.detach().double()
    offset = wide.abs() / input_scale.double()
    scale = weight_scale(weight.detach(), offset, top, per_channel, pair_safe, power_of_two)
    step = (input_scale * scale).double()
    return round_weight(weight, scale), bias + ((wide / step).round() * step - wide).float()


def quantize_table(
    table: Tensor, top: int, per_channel: bool, pair_safe: bool, power_of_two: bool
) -> Tensor:
    scale = weight_scale(table.detach(), None, top, per_channel, pair_safe, power_of_two)
    return round_weight(table, scale)


def live_weight(
    weight: Tensor, gain: Tensor, top: int, per_channel: bool, pair_safe: bool, power_of_two: bool
) -> Tensor:
    """The weight of a layer whose batch norm is live, rounded as it will be once that is folded in.

    With a free scale for each channel the gain cancels. Otherwise a channel of no gain stays
    unrounded.
    """
    if per_channel and not power_of_two:
        return quantize_table(weight, top, True, pair_safe, False)
    size = gain.detach().float().abs()
    folded = weight.detach() * by_row(size, weight)
    scale = weight_scale(folded, None, top, per_channel, pair_safe, power_of_two)
    scale = torch.where(size > 2.0**-40, scale / size.clamp_min(2.0**-40), 2.0**-40)
    return round_weight(weight, scale)
