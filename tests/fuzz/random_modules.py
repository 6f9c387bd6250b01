"""Seeded random modules, as source text that TorchScript can compile too.

The input is float32 [batch, 4, height, width], in steps of 1/8. A line of `forward` is a template
with these filled in:

    a, b   earlier values          d, e   two axes of `a`        s, t   sizes of earlier values
    k, m   1 to 3                  i      -2 to 2                f      a float
    y      True or False           z      a factor to resize by
"""

import importlib.util
import random
import warnings
from pathlib import Path

import torch

# These round nothing, so a value that only they have made has the same bits everywhere.
EXACT = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} + {f}; {f} - {a}; {a} * {f}; {a} * {i}; {a} + {s}; -{a}
{a}.abs(); torch.add({a}, {b}, alpha={i}); torch.maximum({a}, {b}); torch.minimum({a}, {b})
{a}.relu(); {a} / 4.0; {a}.clamp(min={i}); {a}.clamp({f}, {k}); F.hardtanh({a})
F.leaky_relu({a}, 0.25); {a}.square(); {a}.sum({d}); {a}.sum([{d}, {e}], keepdim={y}); {a}.sum()
{a}.cumsum({d}); {a}.amax({d}, {y}); {a}.amin([{d}, {e}]); {a}.max(); {a}.max({d})[0]
{a}.diff(dim={d}); {a}.float(); {a}.clone(); {a}.transpose({d}, {e}); {a}.movedim({d}, {e})
{a}.flip([{d}]); {a}.roll({i}, {d}); {a}.roll({s}, {d}); {a}.flatten({k}); {a}.flatten({d}, {e})
{a}.reshape([{a}.size(0), -1]); {a}.reshape([-1, {s}]); {a}.unsqueeze({d}); {a}.squeeze({d})
{a}.unflatten({d}, [2, -1]); {a}.contiguous(); {a}.detach(); {a}.narrow({d}, {i}, {k})
{a}.select({d}, {i}); {a}[..., {i}:]; {a}[..., :{s}]; {a}[:, ::{k}]; {a}[:, {i}:{s}]
{a}[..., {s} - {t}:]; {a}[{i}]; {a}[:, None]; {a}[:, :0]; {a}.unfold({d}, {k}, {m}) * 1
{a}.chunk({k}, {d})[-1]; {a}.split({k}, {d})[0]; {a}.unbind({d})[{i}]; {a}.expand_as({b})
torch.cat([{a}, {b}], {d}); torch.cat([{a}, {a}], {d}); torch.stack([{a}, {b}], {d})
{a}.repeat_interleave({k}, {d}); {a}.tile([{k}, {m}]); {a}.tril({i}); {a}.triu({i})
F.pad({a}, [{i}, {k}], value={f}); F.pad({a}, [{k}, {i}, {i}, 1], "reflect")
F.pad({a}, [{s} % 3, 0]); F.pad({a}, [{k}, 0, {m}, 1], "replicate")
F.pad({a}, [{k}, {i}, {i}, {m}], "circular"); F.pixel_shuffle({a}, 2); F.pixel_unshuffle({a}, 2)
{a} + torch.arange({a}.size(-1)); torch.zeros_like({a}) + {b}; {a}.new_full([{s}, {k}], {f})
torch.ones([{s}, {t}]).tril(); F.max_pool2d({a}, {k} + 1, {m}, {k} // 2, 1, {y})
F.max_pool2d({a}, 2, {m}, 1, {k}, {y}); F.max_pool1d({a}, {k} + 1, {m}, 1, 1, {y})
F.adaptive_max_pool2d({a}, [{k}, {m}]); F.interpolate({a}, scale_factor={z})
F.interpolate({a}, size=[{s}, {t}]); F.interpolate({a}, size={k} + 3)
F.interpolate({a}.flatten(2), scale_factor={z}); F.interpolate({a}[:, None], scale_factor={z})
F.interpolate({a}, scale_factor={z}, mode="nearest-exact"); {a}[:, self.keep]; {a}[:, self.order]
{a}[self.order % 2, :, self.order]; {a}.index_select({d}, self.order[:{k}])
{a}[:, self.order, self.order]; {a}.index_add(1, self.order, {b})
{a}.index_fill({d}, self.order[:{k}], {f})
torch.meshgrid([torch.arange({s}), torch.arange({t})], indexing="ij")[{k} % 2]
torch.meshgrid([{a}.flatten()[:3], {b}.flatten()[:2]], indexing="xy")[{k} % 2]
{a}.topk({k}, {d}, {y})[0]; {a}.sort({d}, {y})[0]; {a}[..., :min({a}.shape[-2:])]
{a} * [1.0, 2.0, 3.0][{s} % 3]; torch.stack([{a}, -{a}, {a} * 2][:{s} % 3 + 1]).sum(0)
({a} if {s} > {t} else -{a}); ({a} if {a}.shape == {b}.shape else {b})
{a}[..., :int({s} * 0.6) + 1]; {a}[..., :math.ceil({s} / 2)]; {a} * max({s}, {t}); {a} + {a}.numel()
{a} + ({s} - {t}) // {k}; {a}.amax([2, 3], True).squeeze()
torch.stack([each * 2 for each in {a}.unbind(0)])
"""
# These jump, so they take exact values alone.
JUMPS = """
{a} > {f}; {a} <= {b}; {a} == {b}; {a} != {i}; ({a} > 0) & ({b} < 1); ~({a} > 0); ({a} > 0) * 2.5
torch.where({a} > 0, {a}, {b}); torch.where({a} > {b}, {f}, 2.0); {a}.masked_fill({b} > 0, {i})
{a}.long(); {a}.int(); {a}.to(torch.bool); {a}.abs().to(torch.uint8); {a}.floor(); {a}.round()
{a}.sign(); {a} // {k}; {a} % {k}; {a} // -{k}; {a} % -1.5; torch.fmod({a}, {k})
{a} % ({b}.abs() + 1); {a} // {s}; torch.div({a}, -{k}, rounding_mode="trunc")
torch.div({a}, {b}.abs() + 1, rounding_mode="floor"); {a}.argmax({d}); {a}.argmin({d}, {y})
{a}.min({d})[1]; {a}.any({d}); ({a} > 0).all({d}, {y}); {a}.sum({d}, dtype=torch.int64)
{a}.argsort(stable=True, dim={d}, descending={y}); {a}.gather({d}, {a}.argmax({d}, True))
{a}.scatter({d}, {a}.argmin({d}, True), {f}); {a}.scatter_add({d}, {a}.long() % {a}.size({d}), {a})
{a}.scatter_reduce({d}, {a}.long() % {a}.size({d}), {a} * 2, "amax", include_self={y})
F.max_pool2d_with_indices({a}, {k} + 1, {m}, {k} // 2, 1, {y})[1]
F.max_pool2d_with_indices({a}, 2, {m}, 1, {k}, {y})[1]; F.max_pool1d_with_indices({a}, 3, {m}, 1)[1]
F.max_pool3d_with_indices({a}, 2, {k})[1]; F.adaptive_max_pool2d_with_indices({a}, [{k}, {m}])[1]
F.max_unpool2d(F.max_pool2d({a}, 2), F.max_pool2d_with_indices({a}, 2)[1], [2, 2])
self.table[{a}.long() % 64 - 32][..., :3] * 1; F.embedding({a}.long() % 64, self.table)[..., :3]
F.embedding_bag({a}.long().flatten(1) % 64, self.table, mode="max")
F.embedding_bag({a}.long().flatten() % 5, self.table, self.starts, mode="sum", padding_idx={k})
torch.nan_to_num({a} / {b}.sign(), {f}, 1.0, -1.0); ({a} / {b}).isfinite(); ({a} / {b}).isnan()
"""
# These write exact values into exact values, which may be views of others.
WRITES = """
{a}.mul_({i}); {a}.add_({b}.clone()); {a}.relu_(); {a}[..., {i}] = {f}
{a}[:, :{k}] = {b}[:, :{k}].clone(); {a}[{a} > {f}] = {i}; {a}[{b} > 0] = {a}[{b} > 0] * 2
{a}[{a} < 0] = -{b}[{a} < 0]; {a}[:, self.keep] = {f}; {a}[{a}.sum(-1) > 0] = {f}
{a}[:, self.order[:2]] += {k}; {a}.masked_fill_({b} > 0, {i}); {a}.clamp_({i}, 2); {a}.pow_(2)
{a}.floor_divide_({k}); {a}.transpose_({d}, {e}); {a}.unsqueeze_({d})
{a}.index_add_(1, self.order, {b}.clone())
"""
# An antialiased result is never one pixel wide here: PyTorch 2.13 then repeats its first row.
SMOOTH = """
self.conv({a}); self.deconv({a}); self.line({a}); self.linear({a}.movedim(1, -1)); self.norm({a})
self.instance({a}); F.instance_norm({a}, eps=0.1); F.group_norm({a}, 2, eps=0.1)
{a} @ {b}.transpose(-1, -2); F.layer_norm({a}, [{a}.size(-1)], eps=0.1)
F.scaled_dot_product_attention({a} / 8, {a} / 8, {a}, is_causal={y}); {a}.sigmoid(); {a}.tanh()
F.gelu({a}); F.silu({a}); F.elu({a}); F.softplus({a}); F.hardswish({a}); F.prelu({a}, self.slopes)
({a}.abs() + 1).log2(); {a}.abs().log1p(); ({a}.abs() + 1).rsqrt(); {a} / 255.0; {a} / {s}
{a} / ({b}.abs() + 1); {a}.sum() * 0.3; {a} * {s} ** -0.5; {a}.lerp({b}, 0.3); {a}.softmax({d})
{a}.log_softmax({d}); {a}.mean({d}, {y}); {a}.mean([{d}, {e}]); {a}.var({d}, False)
torch.linalg.vector_norm({a}, dim={d}); F.avg_pool2d({a}, {k} + 1, {m}, {k} // 2, {y}, {y})
F.avg_pool1d({a}, {k} + 1, {m}, 1, {y}, {y}); F.adaptive_avg_pool2d({a}, [{k}, {m}])
F.avg_pool3d({a}[:, None], 2, {m}, 1, {y}, {y})
F.interpolate({a}, scale_factor={z}, mode="bilinear", align_corners={y})
F.interpolate({a}, size=[{s}, {t} + 1], mode="bilinear", antialias={y})
F.interpolate(F.pad({a}, [2, 1]), scale_factor={z}, mode="bicubic", antialias={y})
F.interpolate({a}.flatten(2), scale_factor={z}, mode="linear")
F.grid_sample({a}, {b}[:, :2].permute(0, 2, 3, 1).tanh(), align_corners={y})
F.embedding_bag(self.order, self.table, self.starts, mode="mean") + {a}.sum()
self.recurrent({a}.flatten(2).transpose(1, 2))[0]
torch.linalg.inv({a}[..., :2, :2].tanh() + torch.eye(2) * 4)
"""
HEADER = """import math

import torch
import torch.nn.functional as F
from torch import nn


class Random(nn.Module):
    def __init__(self):
        super().__init__()
        self.keep = nn.Buffer(torch.tensor([True, False, True, True]))
        self.order = nn.Buffer(torch.tensor([2, 0, 3, 3]))
        self.starts = nn.Buffer(torch.tensor([0, 1, 1, 3]))
{layers}
    def forward(self, v0):
{body}
"""
LAYERS = {
    "conv": "nn.Conv2d(4, 4, 3, 2, 1)",
    "deconv": "nn.ConvTranspose2d(4, 4, 2, 2)",
    "instance": "nn.InstanceNorm2d(4, affine=True, track_running_stats=True)",
    "line": "nn.Conv1d(4, 4, 3, padding=1)",
    "linear": "nn.Linear(4, 4)",
    "norm": "nn.BatchNorm2d(4)",
    "recurrent": "nn.GRU(4, 4, batch_first=True)",
    "slopes": "nn.Parameter(torch.randn(4))",
    "table": "nn.Parameter(torch.randint(-9, 9, (64, 64)) / 4)",
}
KINDS = {
    kind: [each.strip() for line in text.split("\n") for each in line.split(";") if each]
    for kind, text in {"exact": EXACT, "jump": JUMPS, "write": WRITES, "smooth": SMOOTH}.items()
}


def source_of(lines, results):
    body = [*lines, f"return {', '.join(results)},"]
    used = [name for name in LAYERS if any(f"self.{name}" in line for line in lines)]
    return HEADER.format(
        layers="".join(f"        self.{name} = {LAYERS[name]}\n" for name in used),
        body="\n".join(f"        {line}" for line in body),
    )


def build(module_class):
    torch.manual_seed(0)
    model = module_class().eval().requires_grad_(False)
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 2)
    return model


def load(source, path: Path):
    """From a file, because that is where TorchScript looks for the text."""
    path.write_text(source)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return build(module.Random)


def input_of(shape, seed):
    return torch.randint(-24, 25, shape, generator=torch.Generator().manual_seed(seed)) / 8


class _Blanks(dict):
    """Draws what a template asks for. `a` and its axes stay the same within a line."""

    def __init__(self, draw, names, values):
        super().__init__()
        self.draw, self.names, self.values = draw, names, values
        self["a"] = names[-1] if draw.random() < 0.7 else draw.choice(names)
        self["b"] = draw.choice(names)
        self["d"], self["e"] = (self.axis(self["a"]) for _ in range(2))

    def axis(self, name):
        rank = max(self.values[name].dim(), 1)
        return self.draw.randrange(-rank, rank)

    def __getitem__(self, key):
        if key in self:
            return super().__getitem__(key)
        if key in "st":
            name = self.draw.choice(list(self.values))
            size = f"{name}.size({self.axis(name)})"
            return self.draw.choice([size, size, f"({size} // 2 + 1)", f"({size} + 3)"])
        choices = {
            "f": [-1.5, -0.25, 0.0, 0.5, 2.0],
            "i": [-2, -1, 0, 1, 2],
            "y": [True, False],
            "z": [0.5, 0.7, 1.1, 1.5, 2.0, 2.15, 3.0],
        }
        return self.draw.choice(choices.get(key, [1, 2, 3]))


def _values_of(lines, names, x):
    """None if PyTorch refuses the lines, or if what they give is too wild to compare."""
    scope = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(source_of(lines, names), scope)
            values = build(scope["Random"])(x.clone())
    except Exception:
        return None
    are_tame = all(v.numel() < 20_000 and (v.double().abs() < 1000).all() for v in values)
    return dict(zip(names, values, strict=True)) if are_tame else None


def random_source(seed, x):
    """A module of two to six lines that runs on `x`."""
    draw = random.Random(seed)
    lines, values, exact = [], {"v0": x}, ["v0"]
    for _ in range(draw.randint(2, 6)):
        for _ in range(20):
            (kind,) = draw.choices(list(KINDS), [8, 4, 2, 4])
            blanks = _Blanks(draw, exact if kind in ("jump", "write") else list(values), values)
            line, names = draw.choice(KINDS[kind]).format_map(blanks), list(values)
            if kind != "write":
                names.append(f"v{len(names)}")
                line = f"{names[-1]} = {line}"
            if found := _values_of([*lines, line], names, x):
                if kind == "jump" or (kind == "exact" and {blanks["a"], blanks["b"]} <= {*exact}):
                    exact.append(names[-1])
                lines, values = [*lines, line], found
                break
    return source_of(lines, list(values)[-3:])
