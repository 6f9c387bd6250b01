"""What each of two ranks runs for test_training_tools.py."""

import json
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import qatc


def sharded(prepared):
    fully_shard(prepared[0])
    return fully_shard(prepared)


def run(wrap, observer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))
    images = torch.randn(16, 3, 4, 4)
    own = images * (1, 10)[distributed.get_rank()]
    if observer == "histogram":
        prepared = qatc.prepare_fx(model, qatc.QConfig(observer=observer), images)
    else:
        prepared = qatc.prepare_qat_fx(model, qatc.QConfig(observer=observer), images)
    wrapped = wrap(prepared)
    # `foreach`, which is CUDA's default, cannot mix sharded weights and ranges in one group.
    named = dict(prepared.named_parameters())
    ranges = [named.pop(name) for name in list(named) if name.startswith("qatc.")]
    groups = [{"params": list(named.values())}, {"params": ranges}]
    optimizer = torch.optim.Adam(groups, 1e-3, foreach=True)
    for _ in range(3):
        optimizer.zero_grad()
        wrapped(own).square().mean().backward()
        optimizer.step()
    int8 = qatc.convert_fx(wrapped)
    with torch.no_grad():
        expected, actual = wrapped.eval()(10 * images), int8(10 * images)
    learned = [x for name, x in prepared.named_parameters() if name.startswith("qatc.")]
    return {
        "input range": prepared.state_dict()["qatc.observer_0.range"].tolist(),
        "moved": all(bool(x.any()) for x in learned) and bool(learned) == (observer == "learned"),
        "int8": actual.tolist(),
        "sqnr": 20 * torch.log10(expected.norm() / (expected - actual).norm()).item(),
    }


distributed.init_process_group("gloo")
cases = [(DistributedDataParallel, kind) for kind in ("moving_average", "learned", "histogram")]
cases += [(sharded, kind) for kind in ("moving_average", "learned")]
found = {f"{wrap.__name__} {observer}": run(wrap, observer) for wrap, observer in cases}
Path(f"rank{distributed.get_rank()}.json").write_text(json.dumps(found))
distributed.destroy_process_group()
# Gloo's threads can outlive that call. If one frees a tensor while Python shuts down, it aborts.
os._exit(0)
