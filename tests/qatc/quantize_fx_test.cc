#include "qatc/quantize_fx.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>

#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc {
namespace {

torch::jit::Module float_model() {
  at::manual_seed(0);
  torch::jit::Module model("Net");
  model.register_attribute("training", c10::BoolType::get(), false);
  model.register_parameter("first", at::randn({4, 3, 3, 3}).requires_grad_(), false);
  model.register_parameter("second", at::randn({2, 4, 1, 1}).requires_grad_(), false);
  model.register_buffer("mean", at::randn({4}));
  model.register_buffer("variance", at::randn({4}).abs() + 9);
  model.define(R"(
def forward(self, x):
    y = torch.batch_norm(torch.conv2d(x, self.first), None, None, self.mean, self.variance, False, 0.1, 1e-5, False)
    y += y.relu()
    return torch.conv2d(y, self.second), y
)");
  return model;
}

TEST_CASE("a calibrated model is close, and the same after saving and loading") {
  torch::jit::Module model = float_model();
  const at::Tensor images = at::randn({8, 3, 9, 9});
  PreparedModel prepared = prepare_fx(model, default_qconfig(), {images});
  CHECK_ERROR(convert_fx(prepared), "seen no data");
  CHECK_ERROR(prepared.forward(images), "has 2 outputs");
  CHECK_ERROR(prepared.freeze_bn_stats(), "prepare_qat_fx");

  prepared.save(test::scratch_path("prepared.pt"));
  const QuantizedModel int8 = convert_fx(PreparedModel::load(test::scratch_path("prepared.pt")));
  int8.save(test::scratch_path("int8.qatc"));
  const at::Tensor expected = model.forward({images}).toTupleRef().elements()[0].toTensor();
  const at::Tensor actual = int8.forward(std::vector{images})[0];
  CHECK(((actual - expected).norm() / expected.norm()).item<double>() < 0.05);
  CHECK(QuantizedModel::load(test::scratch_path("int8.qatc"))
            .forward(std::vector{images})[0]
            .equal(actual));
  CHECK_CONTAINS(int8.dump(), "quantized::add(");
  CHECK_ERROR(int8.save(test::scratch_path("int8.bin")), "must end in");
}

TEST_CASE("high effort and a bound each bring the int8 model closer") {
  torch::jit::Module model = float_model();
  CalibrationData data;
  for (int i = 0; i < 10; ++i) data.push_back({at::randn({4, 3, 9, 9 + i % 2}) + 1});
  const at::Tensor images = at::randn({8, 3, 9, 9}) + 1;
  const at::Tensor expected = model.forward({images}).toTupleRef().elements()[0].toTensor();
  const auto score = [&](const QuantizedModel& int8) {
    return -((int8.forward(std::vector{images})[0] - expected).norm() / expected.norm())
                .item<double>();
  };
  QConfigMapping config(QConfig{.weight_bits = 3});
  const double low = score(quantize(model, config.set_effort(Effort::Low), data));
  CHECK(score(quantize(model, config.set_effort(Effort::Normal), data)) > 0.8 * low);
  CHECK(score(quantize(model, config.set_effort(Effort::High), data)) > 0.7 * low);

  const auto coarse_add = QConfigMapping().set_op("add", {.activation_bits = 2});
  const QConfigMapping chosen = choose_float_layers(model, coarse_add, data, 0.04, score);
  CHECK(score(quantize(model, chosen, data)) > -0.04);
  save_config(chosen, test::scratch_path("config.json"));
  CHECK_CONTAINS(std::string(as_text(read_file(test::scratch_path("config.json")))),
                 R"("keep_float": true)");
  CHECK_ERROR(choose_float_layers(model, {}, data, 0, score), "cannot be met");
  CHECK_ERROR(quantize(model, {}, {}), "no data");
}

TEST_CASE("a rule by op reaches the graph") {
  const auto config = QConfigMapping().set_op("conv2d", {.weight_bits = 5});
  CHECK_CONTAINS(prepare_fx(float_model(), config, {at::randn({2, 3, 5, 5})}).dump(),
                 "weight_bits=5");
}

TEST_CASE("training changes neither the float model nor an earlier conversion") {
  const torch::jit::Module model = float_model();
  const std::vector images = {at::randn({8, 3, 9, 9})};
  PreparedModel prepared = prepare_qat_fx(model, default_qat_qconfig(), images);
  prepared.to(at::kCPU);
  const auto step = [&] {
    prepared.forward(images)[0].square().mean().backward();
    for (const at::Tensor& parameter : prepared.parameters())
      parameter.detach().sub_(0.01 * parameter.grad());
  };
  step();
  const QuantizedModel early = convert_fx(prepared);
  const at::Tensor before = early.forward(images)[0];
  CHECK(prepared.is_training());
  step();
  CHECK(early.forward(images)[0].equal(before));
  CHECK(!convert_fx(prepared).forward(images)[0].equal(before));
  CHECK(model.attr("first").toTensor().equal(float_model().attr("first").toTensor()));
  CHECK(model.attr("mean").toTensor().equal(float_model().attr("mean").toTensor()));
}

TEST_CASE("each switch sets its flag") {
  PreparedModel prepared =
      prepare_qat_fx(float_model(), default_qat_qconfig(), {at::randn({2, 3, 5, 5})});
  const auto flags = [&] {
    const auto own = prepared.module().attr("qatc").toModule();
    const std::array names = {"bn_frozen", "observer_enabled", "fake_quant_enabled"};
    return join(names, "", [&](const char* name) {
      return std::to_string(own.attr(name).toTensor().item<int64_t>());
    });
  };
  prepared.freeze_bn_stats();
  CHECK(flags() == "111");
  prepared.disable_observer();
  CHECK(flags() == "101");
  prepared.disable_fake_quant();
  prepared.update_bn_stats();
  CHECK(flags() == "000");
  prepared.enable_observer();
  CHECK(flags() == "010");
  prepared.enable_fake_quant();
  CHECK(flags() == "011");
}

}  // namespace
}  // namespace qatc
