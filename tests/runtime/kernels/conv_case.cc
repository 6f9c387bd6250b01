#include "tests/runtime/kernels/conv_case.h"

#include <utility>

#include "runtime/kernels/sparse_conv.h"

namespace qatc::runtime {
namespace {

using test::Random;

/// An image's height or width: up to `most_spare` more than one window needs.
int64_t random_extent(Random& random, const Window& window, int axis, int64_t most_spare) {
  return std::max<int64_t>(window.reach(axis) - 2 * window.padding[axis], 1) +
         random.integer(0, most_spare);
}

/// Nothing if the sparse kernel cannot run the case on this algorithm's weights.
std::optional<Tensor> run_sparse(const Case& each, const ConvAlgorithm& algorithm,
                                 const Kernels& of_this_cpu) {
  const Kernels kernels = with_spare_adders(of_this_cpu, true);
  if (!can_run_sparse(each.layer, kernels)) return std::nullopt;
  WeightPool pool;
  const auto packed = algorithm.pack(each.layer, kernels, pool);
  const auto words = packed->weight_words();
  if (!words) return std::nullopt;
  return each.run(plan_sparse(each.layer.without_weights(), *words, each.problem, kernels));
}

}  // namespace

std::string Case::describe() const {
  const auto& [in, out, threads] = problem;
  const Window& w = layer.window;
  return sformat(
      "input {}x{}x{}x{}, weight {}, stride {}, padding {}, dilation {}, groups {}, epilogue {}, "
      "post-ops [{}], threads {}",
      in.batch, in.height, in.width, in.channels, to_string(layer.weight.shape()),
      join(w.stride, ","), join(w.padding, ","), join(w.dilation, ","), layer.groups,
      static_cast<int>(layer.epilogue.kind),
      join(layer.epilogue.post_ops, ",", [](const PostOp& op) { return op.index(); }), threads);
}

Tensor Case::run(const ConvAlgorithm& algorithm, const Kernels& kernels, std::string* name) const {
  WeightPool pool;
  const auto packed = algorithm.pack(layer, kernels, pool);
  if (algorithm.unpack && layer.groups == 1 && !layer.is_float())
    REQUIRE(algorithm.unpack(*packed) == layer.weight);
  const Job job = packed->plan(problem);
  if (name) *name = job.kernel;
  return run(job);
}

Tensor Case::run(const Job& job) const {
  const DType dtype = layer.epilogue.kind == Epilogue::Kind::Float ? DType::F32 : DType::U8;
  Tensor output =
      fenced(Tensor(dtype, {(problem.out.pixels() - 1) * layer.stride() + layer.outputs()}));
  const Tensor scratch = fenced(Tensor(DType::U8, {round_up(job.scratch, kCacheLine)}));
  std::ranges::fill(scratch.values<uint8_t>(), 0xA5);
  const std::byte* inputs[] = {input.data(), residual.data()};
  for (int64_t task = job.tasks - 1; task >= 0; --task)
    job.run({task, inputs, output.data(), scratch.data()});
  return output;
}

void Case::give_floats(Activation activation) {
  layer.epilogue = {.kind = Epilogue::Kind::Float, .interval = interval_of(activation)};
  layer.output_stride = 0;
}

void Case::thin_out(Random& random, float density) const {
  for (uint8_t& byte : input.values<uint8_t>()) byte = random.chance(density) ? byte : 0;
}

void Case::fit_multipliers(Random& random) {
  const Epilogue wanted = std::exchange(layer.epilogue, {.kind = Epilogue::Kind::Float});
  const int64_t stride = std::exchange(layer.output_stride, 0);
  layer.multipliers.assign(layer.outputs(), 1);
  const Tensor sums = run(kReferenceConv, scalar_kernels());
  std::vector<float> largest(layer.outputs(), 1);
  for (int64_t i = 0; const float sum : sums.values<float>()) {
    float& most = largest[i++ % layer.outputs()];
    most = std::max(most, std::abs(sum));
  }
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    layer.multipliers[c] =
        random.real(0.4F, 0.7F) * static_cast<float>(wanted.stage.high) / largest[c];
    if (random.chance(0.1F))
      layer.multipliers[c] = std::exp2(std::round(std::log2(layer.multipliers[c])));  // Ties.
    if (random.chance(0.02F)) layer.multipliers[c] = 0x1p80F;
  }
  layer.epilogue = wanted;
  layer.output_stride = stride;
}

std::vector<PostOp> random_post_ops(Random& random, int32_t zero_point) {
  const auto any_byte = [&] { return static_cast<int32_t>(random.integer(0, 255)); };
  std::vector<PostOp> ops;
  if (random.chance(0.3F))
    ops.emplace_back(random.chance(0.5F) ? random_table(random) : silu_table(random));
  if (random.chance(0.4F)) {
    ops.emplace_back(Addition{ops.empty() ? zero_point : any_byte(), any_byte(),
                              random.real(0.1F, 1), random.real(-0.5F, 0.5F),
                              random_stage(random)});
  }
  if (random.chance(0.2F)) {
    const Rescale rescale{any_byte(), random.real(0.3F, 2), random_stage(random)};
    const auto fixed_point = FixedPointRescale::of(rescale);
    ops.push_back(fixed_point ? PostOp(*fixed_point) : rescale);
  }
  return ops;
}

Case random_case(Random& random, Family family, bool is_float, int64_t most_spare) {
  Window window;
  int64_t groups = 1;
  int64_t inputs = random.pick<int64_t>({1, 2, 3, 4, 5, 8, 16, 19, 32, 35, 64});
  int64_t outputs = random.pick<int64_t>({1, 7, 8, 16, 17, 31, 32, 33, 48, 70, 130});
  for (const int axis : {0, 1}) {
    if (family == Family::Pointwise) break;
    const bool square =
        family == Family::ThreeByThree || (family == Family::Depthwise && outputs % 2 == 0);
    window.kernel[axis] =
        square ? (outputs % 16 == 0 && family == Family::Depthwise ? 5 : 3) : random.integer(1, 5);
    window.padding[axis] = random.integer(0, 2);
    if (family == Family::ThreeByThree) continue;
    window.stride[axis] = random.integer(1, 3);
    window.dilation[axis] = random.pick({1, 1, 2});
  }
  if (family == Family::ThreeByThree)
    inputs = random.pick<int64_t>({16, 17, 18, 32, 33, 35, 48, 64});
  if (family == Family::Any && random.chance(0.3F)) {
    groups = random.integer(2, 4);
    if (random.chance(0.5F)) outputs = random.pick({2, 4, 8});
  }
  if (family == Family::Depthwise) {
    groups = outputs;
    inputs = outputs = 1;
  }
  if (family == Family::Grouped) {
    inputs = outputs = random.pick({4, 8, 16});
    groups = random.integer(2, 144 / inputs);
  }
  const Shape in = {random.pick({1, 1, 2, 3}), inputs * groups,
                    random_extent(random, window, 0, most_spare),
                    random_extent(random, window, 1, most_spare)};
  Shape out = window.slide(in);
  out[1] = outputs * groups;
  const Shape weight = {out[1], inputs, window.kernel[0], window.kernel[1]};

  Case made{.layer = {.window = window, .groups = groups},
            .problem = {Image::of(in), Image::of(out), random.integer(1, 4)}};
  ConvLayer& layer = made.layer;
  const Interval interval =
      interval_of(random.pick({Activation::None, Activation::Relu, Activation::Relu6}));
  if (is_float) {
    layer.weight = random.normal(weight);
    layer.bias = random.normal({out[1]});
    layer.epilogue = {.kind = Epilogue::Kind::Float, .interval = interval};
    made.input = fenced(random.normal(in));
    return made;
  }
  const int64_t reach = random.pick({32, 64, 127});  // Up to 64 is pair-safe, and 32 makes bundles.
  layer.weight = random.integers(DType::I8, weight, reach == 127 ? -128 : -reach, reach);
  layer.bias = random.integers(DType::I32, {out[1]}, -20000, 20000);
  layer.input_zero_point =
      static_cast<int32_t>(random.pick<int64_t>({0, 255, random.integer(0, 255)}));
  layer.epilogue = {random.chance(0.25F) ? Epilogue::Kind::Float : Epilogue::Kind::Quantized,
                    random_stage(random), interval};
  if (layer.epilogue.kind == Epilogue::Kind::Quantized) {
    layer.epilogue.post_ops = random_post_ops(random, layer.epilogue.stage.zero_point);
    if (random.chance(0.2F)) layer.output_stride = out[1] + random.integer(1, 40);
  }
  made.input = fenced(random.integers(DType::U8, in, random.pick({0, 0, 250}), 255));
  if (layer.input_zero_point == 0) made.thin_out(random, random.pick({1.0F, 0.5F, 0.1F}));
  made.residual = fenced(random.integers(DType::U8, out, 0, 255));
  made.fit_multipliers(random);
  return made;
}

Case plain_case(Random& random, const Shape& in, int64_t outputs, const Window& window,
                int64_t groups, int64_t reach) {
  Shape out = window.slide(in);
  out[1] = outputs;
  const Shape weight = {outputs, in[1] / groups, window.kernel[0], window.kernel[1]};
  Case made{.layer = {.weight = random.integers(DType::I8, weight, -reach, reach),
                      .bias = random.integers(DType::I32, {outputs}, -20000, 20000),
                      .input_zero_point = static_cast<int32_t>(random.integer(0, 255)),
                      .window = window,
                      .groups = groups,
                      .epilogue = {.stage = random_stage(random)},
                      .output_stride = random.pick<int64_t>({0, 0, outputs + 5})},
            .problem = {Image::of(in), Image::of(out), random.integer(1, 3)},
            .input = fenced(random.integers(DType::U8, in, random.pick({0, 0, 250}), 255)),
            .residual = fenced(random.integers(DType::U8, out, 0, 255))};
  made.fit_multipliers(random);
  for (float& multiplier : made.layer.multipliers) multiplier = std::min(multiplier, 0.9F);
  return made;
}

Shape images_for(Random& random, const Window& window, int64_t channels, Pair most_spare) {
  return {random.integer(1, 2), channels, random_extent(random, window, 0, most_spare[0]),
          random_extent(random, window, 1, most_spare[1])};
}

std::set<std::string> check_all(const Case& each, const std::vector<const Kernels*>& sets) {
  INFO(each.describe());
  const Tensor expected = each.run(kReferenceConv, scalar_kernels());
  std::set<std::string> names;
  for (const Kernels* kernels : sets) {
    for (const ConvAlgorithm* algorithm : algorithms_for(each.layer, *kernels)) {
      std::string name;
      const Tensor actual = each.run(*algorithm, *kernels, &name);
      INFO(kernels->isa << " " << name);
      REQUIRE(actual == expected);
      names.insert(name.substr(0, name.find("_paired")));  // That depends on the CPU's maker.
      if (const auto sparse = run_sparse(each, *algorithm, *kernels)) {
        REQUIRE(*sparse == expected);
        names.insert(sformat("sparse on {}", algorithm->name));
      }
    }
  }
  return names;
}

std::set<std::string> sweep(Family family, int cases, bool is_float) {
  const auto sets = kernels_under_test();
  Random random(static_cast<uint64_t>(family) + 1);
  std::set<std::string> names;
  for (int i = 0; i < cases; ++i)
    names.merge(check_all(random_case(random, family, is_float), sets));
  return names;
}

}  // namespace qatc::runtime
