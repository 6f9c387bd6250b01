"""A prepared model with what people train with."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import sqnr
from support import block, ranges, share_of_equal_rows, statistics, train
from test_simulation import MODELS
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture
def images():
    return torch.randn(16, 3, 6, 6, generator=torch.Generator().manual_seed(0))


def model():
    torch.manual_seed(0)
    return nn.Sequential(block(3, 8), block(8, 8), nn.Flatten(), nn.Linear(288, 4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(package, images, dtype):
    plain, mixed = (package.prepare_qat_fx(model(), package.QConfig(), images) for _ in range(2))
    train(plain, images)
    with torch.autocast("cpu", dtype):
        assert train(mixed, images).eval()(images).dtype == dtype
    assert ranges(mixed).dtype == torch.float32 and sqnr(ranges(plain), ranges(mixed)) > 25
    assert share_of_equal_rows(mixed, package.convert_fx(mixed), images) > 0.7


def test_a_step_that_overflows_leaves_the_ranges_alone(package, images):
    prepared = train(package.prepare_qat_fx(model(), package.QConfig(), images), images)
    prepared.freeze_bn_stats()
    prepared(images * torch.inf)
    assert all(x.isfinite().all() for x in prepared.state_dict().values())


@pytest.mark.parametrize("when", ["before", "after", "submodule"])
def test_torch_compile(package, images, when):
    def compiled(module, now):
        return torch.compile(module, backend="aot_eager") if when == now else module

    expected = train(package.prepare_qat_fx(model(), package.QConfig(), images), images)
    given = model()
    given[1] = compiled(given[1], "submodule")
    prepared = package.prepare_qat_fx(compiled(given, "before"), package.QConfig(), images)
    prepared = train(compiled(prepared, "after"), images)
    assert torch.equal(ranges(prepared), ranges(expected))
    assert torch.equal(package.convert_fx(prepared)(images), package.convert_fx(expected)(images))


def test_sync_batch_norm_swapped_in(package, images):
    plain, synced = (package.prepare_qat_fx(model(), package.QConfig(), images) for _ in range(2))
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(synced)
    assert isinstance(synced[0][1], nn.SyncBatchNorm)
    for prepared in (plain, synced):
        train(prepared, images).freeze_bn_stats()
        train(prepared, 2 * images)
    assert torch.equal(statistics(plain), statistics(synced))
    assert torch.equal(package.convert_fx(plain)(images), package.convert_fx(synced)(images))


@pytest.mark.parametrize("bits", [8, 4])
def test_a_moving_average_that_starts_before_the_data(package, images, bits):
    prepared = package.prepare_qat_fx(model(), package.QConfig(bits, bits), images)
    average = AveragedModel(prepared, multi_avg_fn=get_ema_multi_avg_fn(0.5), use_buffers=True)
    for _ in range(5):
        average.update_parameters(prepared)
        train(prepared, images, steps=1)
    assert all(x.isfinite().all() for x in average.state_dict().values())
    int8 = package.convert_fx(average.module)
    assert share_of_equal_rows(average.eval(), int8, images) > 0.7
    assert sqnr(prepared.eval()(images), int8(images)) > 6


def test_hugging_faces_trainer(package):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    bert, ids = transformers.BertForSequenceClassification(config), torch.randint(20, (32, 7))
    batch = {"input_ids": ids, "attention_mask": (torch.arange(7) <= ids[:, :1] + 2).long()}
    labels = (ids[:, 0] > 9).long()
    data = [{**{k: x[i] for k, x in batch.items()}, "labels": labels[i]} for i in range(32)]
    prepared = package.prepare_qat_fx(bert, package.QConfig())
    settings = transformers.TrainingArguments(
        "out", learning_rate=1e-2, num_train_epochs=8, use_cpu=True, report_to=[], disable_tqdm=True
    )
    transformers.Trainer(prepared, settings, train_dataset=data).train()
    result = package.convert_fx(prepared)(**batch)
    assert type(result) is type(bert(**batch))
    assert (result.logits.argmax(1) == labels).float().mean() > 0.9


def test_two_ranks_share_their_ranges(package):
    script = Path(__file__).with_name("ranks.py")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *torchrun, "--nproc-per-node=2", script],
        env={**os.environ, "PYTHONPATH": str(Path(package.__file__).parents[1])},
        check=True,
        timeout=300,
    )
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second and len(first) == 5
    for name, found in first.items():
        assert found["input range"][1] > 10, name  # Only the second rank's data is that wide.
        assert found["moved"] and found["sqnr"] > 25, name


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_autocast_leaves_a_masked_softmax_in_the_models_precision(package, dtype):
    """Under CUDA's autocast, this softmax has no gradient for bfloat16."""
    seen = []

    class Softmaxes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten._safe_softmax.default:
                seen.append(args[0].dtype)
            return function(*args, **(kwargs or {}))

    make, shape = MODELS["fused attention"]
    x = torch.randn(4, *shape)
    prepared = package.prepare_qat_fx(make(), package.QConfig(), x).to(dtype)
    with torch.autocast("cpu", torch.bfloat16), Softmaxes():
        prepared(x.to(dtype))
    assert seen == [dtype]
