"""Training and calibrating on a GPU. Without one, these are skipped."""

import copy
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from conftest import Lambda, sqnr
from support import block, ranges, share_of_equal_rows, train
from test_simulation import MODELS, TOKENS, needs_torchscript
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    """By default cuDNN cuts its operands to TF32, which is too coarse for these comparisons."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def images(fashion):
    return fashion[0][:64].cuda()


@contextmanager
def never_waiting_for_the_gpu():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("moved", ["before preparing", "after preparing"])
@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_layer(package, name, moved):
    make, shape = MODELS[name]
    model, x = make().to("cuda" if moved == "before preparing" else "cpu"), torch.randn(32, *shape)
    prepared, x = package.prepare_qat_fx(model, package.QConfig(5, 5), x[:1]).cuda(), x.cuda()
    int8 = package.convert_fx(train(prepared, x).eval())
    assert share_of_equal_rows(prepared, int8, x) > 0.8


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_whose_weights_cudnn_has_flattened(package, layer):
    model = Lambda(lambda m, x: m.layer(x)[0], layer=layer(8, 9, 2, batch_first=True)).cuda()
    x = torch.randn(32, *TOKENS).cuda()
    prepared = package.prepare_qat_fx(model, package.QConfig(3), x[:2])
    int8 = package.convert_fx(train(prepared, x).eval())
    assert sqnr(prepared(x), int8(x)) > 35
    other = torch.randn(3, 9, 8).cuda()
    assert sqnr(prepared(other), int8(other)) > 35


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("name", ["gates and cat", "transposed", "encoder layer"])
def test_a_step_never_waits_for_the_gpu(package, name, bits):
    make, shape = MODELS[name]
    x = torch.randn(4, *shape).cuda()
    prepared = package.prepare_qat_fx(make().cuda(), package.QConfig(bits, bits), x)
    with never_waiting_for_the_gpu():
        train(prepared, x, steps=2).freeze_bn_stats()
        train(prepared, x, steps=1).disable_observer()
        train(prepared, x, steps=1)
    assert ranges(prepared).any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_in_channels_last(package, network, images, dtype):
    network.to("cuda", memory_format=torch.channels_last)
    expected = network(images)
    prepared = package.prepare_qat_fx(network, package.QConfig(), images)
    prepared.freeze_bn_stats()
    optimizer = torch.optim.Adam(prepared.parameters(), 1e-6, fused=True)
    scaler = torch.amp.GradScaler(init_scale=2.0**24)  # The first steps overflow.
    for _ in range(12):
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype):
            loss = nn.functional.mse_loss(prepared(images), expected.detach())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert sqnr(expected, package.convert_fx(prepared)(images)) > 25


@pytest.mark.parametrize("options", [{}, {"effort": "low"}, {"report": "report.html"}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_quantize(package, network, images, options, dtype):
    expected = network.cuda()(images)
    int8 = package.quantize(network.to(dtype), images.to(dtype).split(16), **options)
    assert sqnr(expected, int8(images)) > 25


def test_what_was_stored_on_a_gpu_converts_on_the_cpu(package, qatc, network, images):
    fresh = package.prepare_qat_fx(network, package.QConfig(), images.cpu())
    prepared = train(copy.deepcopy(fresh).cuda(), images)
    package.convert_fx(prepared).save("expected.qatc")
    expected = qatc.run("expected.qatc", images.cpu())[0]

    prepared.save("trained.pt")
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    assert Path("int8.qatc").read_bytes() == Path("expected.qatc").read_bytes()
    fresh.load_state_dict(prepared.state_dict())
    torch.save(prepared, "pickle")
    for restored in (fresh, torch.load("pickle", "cpu", weights_only=False)):
        assert torch.equal(package.convert_fx(restored)(images.cpu()), expected)


@needs_torchscript
@pytest.mark.parametrize("bits", [8, 4])
def test_a_prepared_file_in_stock_pytorch(package, qatc, network, images, bits):
    package.prepare_qat_fx(network, package.QConfig(bits, bits), images).save("prepared.pt")
    prepared = train(torch.jit.load("prepared.pt", "cuda").train(), images, steps=4)
    prepared.freeze_bn_stats()
    train(prepared, images, steps=4).eval().save("trained.pt")
    qatc("convert", "trained.pt", "-o", "int8.qatc")
    expected = qatc.run("int8.qatc", images.cpu())[0].cuda()
    for _ in range(4):  # TorchScript fuses its kernels after some runs.
        assert share_of_equal_rows(prepared, lambda _: expected, images) > 0.5


@pytest.mark.parametrize("observer", ["moving_average", "learned"])
@pytest.mark.parametrize("wrap", [DistributedDataParallel, fully_shard])
def test_a_rank_of_nccl(package, tmp_path, wrap, observer):
    model = nn.Sequential(block(3, 8), nn.Flatten(), nn.Linear(288, 4)).cuda()
    x = torch.randn(32, 3, 6, 6).cuda()
    plain, shared = (
        package.prepare_qat_fx(model, package.QConfig(observer=observer), x) for _ in range(2)
    )
    distributed.init_process_group("nccl", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        wrapped = wrap(shared)
        optimizer = torch.optim.SGD(wrapped.parameters(), 1e-3, foreach=False)
        int8 = package.convert_fx(train(wrapped, x, optimizer=optimizer))
    finally:
        distributed.destroy_process_group()
    assert sqnr(package.convert_fx(train(plain, x))(x), int8(x)) > 30
