"""Scripts that were written for torch.ao.quantization."""

import json
import re
import warnings

import pytest
import torch
import torch.nn.functional as F
from conftest import sqnr
from support import block, ranges, share_of_equal_rows, statistics, train
from torch import nn
from torch.ao import quantization as ao
from torch.ao.nn.intrinsic.qat import freeze_bn_stats


def test_pytorchs_own_switches_reach_a_prepared_submodule(package, network, fashion):
    images = fashion[0][:16]
    model = nn.Sequential(
        package.prepare_qat_fx(network, package.default_qat_qconfig(), images), nn.Softmax(1)
    )
    model(images)
    model.apply(freeze_bn_stats).apply(lambda module: ao.disable_observer(module))
    frozen = statistics(model), ranges(model)
    rounded = model(3 * images)
    assert torch.equal(frozen[0], statistics(model)) and torch.equal(frozen[1], ranges(model))
    assert not torch.equal(model.apply(ao.disable_fake_quant)(3 * images), rounded)
    model[0] = package.convert_fx(model[0])
    assert sqnr(rounded, model(3 * images)) > 35
    with pytest.raises(package.Error, match="prepare_qat_fx"):
        package.prepare_fx(network, package.default_qconfig(), images).apply(freeze_bn_stats)


def test_pytorchs_configurations(package):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 1), nn.Sigmoid(), nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(16, 2)
    )
    example = (torch.randn(2, 2, 2, 2),)

    def bits(config, prepare=package.prepare_fx):
        lines = package.dump(prepare(model, config, example)).splitlines()
        return [
            re.findall(r"weight_bits=(\d)", line)
            for line in lines
            if re.search(r"= (conv2d|linear)", line)
        ]

    with pytest.warns(UserWarning, match="reduce_range"):
        assert (
            bits(ao.get_default_qat_qconfig_mapping("x86"), package.prepare_qat_fx) == [["8"]] * 3
        )
    stock = ao.get_default_qconfig("qnnpack")
    narrow = ao.QConfig(stock.activation, stock.weight.with_args(quant_min=-8, quant_max=7))
    assert bits({"": stock, "module_name": [("0", None)]}) == [[], ["8"], ["8"]]
    mapping = (
        ao.get_default_qconfig_mapping("qnnpack")
        .set_object_type(nn.Conv2d, narrow)
        .set_module_name_regex("[24]", None)
    )
    assert bits(mapping) == [["4"], [], []]
    assert bits(package.QConfigMapping(None).set_op("linear", package.QConfig(weight_bits=3))) == [
        [],
        [],
        ["3"],
    ]
    for config, words in [
        ({"": ao.default_dynamic_qconfig}, "dynamic quantization"),
        (ao.float16_static_qconfig, "PlaceholderObserver"),
        (ao.QConfigMapping().set_global(stock).set_object_type(torch.erf, None), "a rule for erf"),
        (
            ao.QConfigMapping().set_module_name_object_type_order("", F.linear, 0, None),
            "module_name_object_type_order",
        ),
        ({"": stock, "module_name": [("44", None)]}, "did you mean '4'"),
    ]:
        with pytest.raises(package.Error, match=words):
            bits(config)
    with pytest.raises(package.Error, match="backend_config"):
        package.prepare_fx(model, stock, example, backend_config={})


class Stubbed(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = ao.QuantStub(), ao.DeQuantStub()
        self.stem, self.body = block(3, 8), block(8, 8)
        self.mix, self.last = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 2, 1)
        self.skip = torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        x = self.stem(self.quant(x))
        return self.dequant(self.last(self.mix(self.skip.add_relu(x, self.body(x)))))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_an_eager_script_with_stubs_and_fused_containers(package, training, inplace):
    model, images = Stubbed().train(training), torch.randn(16, 3, 6, 6)
    (ao.fuse_modules_qat if training else ao.fuse_modules)(model.stem, [*"012"], inplace=True)
    model.qconfig, model.last.qconfig = package.get_default_qat_qconfig("x86"), None
    prepared = (package.prepare_qat if training else package.prepare)(model, inplace=inplace)
    assert (prepared is model) == inplace
    expected = (train(prepared, images).eval() if training else prepared)(images)
    int8 = package.convert(prepared, inplace=inplace)
    assert (int8 is model) == inplace and sqnr(expected, int8(images)) > 28
    assert package.dump(int8).count("quantized::conv2d") == 3
    assert "quantized::add_relu" in package.dump(int8)


def test_without_an_example_the_first_call_is_one(package):
    model, images = Stubbed(), torch.randn(16, 3, 6, 6)
    early = package.quantize_fx.prepare_qat_fx(model, {"": package.QConfig()}, images)
    late, resumed = (package.prepare_qat_fx(model, package.QConfig()) for _ in range(2))
    with pytest.raises(package.Error, match="has not run yet"):
        package.convert_fx(late)
    resumed.load_state_dict(train(early, images, steps=1).state_dict())
    states = [train(*each).state_dict() for each in [(early, images), (resumed, images)]]
    states.append(train(late, images, steps=4).state_dict())
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], rtol=0, atol=0)


def test_a_symmetric_qconfig_puts_zero_in_the_middle(package):
    observer = ao.MinMaxObserver.with_args(dtype=torch.qint8, qscheme=torch.per_tensor_symmetric)
    x = torch.rand(8, 4)
    prepared = package.prepare_fx(nn.Linear(4, 2), ao.QConfig(observer, observer), x)
    prepared(x)
    dump = package.dump(package.convert_fx(prepared))
    assert re.findall(r"uint8.*zero_point=(\d+)", dump) == ["128"]


def test_a_histogram_observer_in_a_training_config(package):
    images = torch.randn(16, 3, 6, 6)
    with pytest.warns(UserWarning, match="HistogramObserver is for calibration"):
        prepared = package.prepare_qat_fx(block(3, 4), ao.get_default_qconfig("qnnpack"), images)
    train(prepared, images).eval()
    assert share_of_equal_rows(prepared, package.convert_fx(prepared), images) > 0.7


@pytest.mark.parametrize("inplace", [False, True])
def test_an_optimizer_from_before_preparing(package, inplace):
    model, images = block(3, 4), torch.randn(16, 3, 6, 6)
    optimizer, before = torch.optim.SGD(model.parameters(), 1), model[0].weight.clone()
    prepared = package.prepare_qat_fx(model, package.QConfig(), images, inplace=inplace)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(prepared, images, optimizer=optimizer)
    assert torch.equal(prepared[0].weight, before) != inplace
    assert ["original model's parameters" in str(w.message) for w in caught] == [True][inplace:]


@pytest.mark.parametrize(
    "rules, expected",
    [
        ({"module_name_regex": [("(?!0|2)", None)]}, ["0", "2"]),
        ({"module_name_regex": [("1$", None)]}, ["0", "1.0", "2"]),
        ({"module_name": [("1", None)]}, ["0", "2"]),
        ({"object_type": [(nn.Linear, None)]}, ["0", "1.0"]),
        ({"object_type": [(F.conv2d, None)]}, ["0", "1.0", "2"]),
        ({"object_type": [(nn.Conv2d, None), (nn.Sequential, "int8")]}, ["2"]),
    ],
)
def test_a_rule_picks_the_layers_that_it_picks_in_pytorch(package, rules, expected):
    lookalike = type("Linear", (nn.Sequential,), {})
    model = nn.Sequential(nn.Conv2d(4, 4, 1), lookalike(nn.Conv2d(4, 4, 1)), nn.Linear(4, 4))
    int8 = package.QConfig()
    config = {key: [(what, how and int8) for what, how in each] for key, each in rules.items()}
    converted = package.quantize(model, [torch.randn(4, 4, 4, 4)], {"": int8, **config})
    nodes = json.loads(package.dump(converted, format="json"))["nodes"]
    assert [x["modules"][0] for x in nodes if x["op"].startswith("quantized::")] == expected
