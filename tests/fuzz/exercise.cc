#include "tests/fuzz/exercise.h"

#include "runtime/model.h"

namespace qatc::test {

bool exercise(const runtime::Program& program, std::string_view isa) {
  constexpr int64_t kMostElements = 1 << 16;
  try {
    const runtime::Model model(program, {1, std::string(isa)});
    std::vector<Tensor> inputs;
    for (const runtime::Port& port : model.inputs()) {
      Shape shape = port.type.shape;
      for (int64_t next = 2; int64_t& extent : shape) extent = extent == kDynamic ? next++ : extent;
      if (element_count(shape) > kMostElements) return false;
      const Tensor& input = inputs.emplace_back(port.type.dtype, shape);
      // Integers stay 0, which is an index of anything.
      for (int64_t i = 0; port.type.is_float() && i < input.size(); ++i)
        input.values<float>()[i] = static_cast<float>(i % 7 - 3);
    }
    for (const runtime::Layer& layer : model.layers(shapes_of(inputs))) {
      if (element_count(layer.shape) > kMostElements || layer.macs > 64 * kMostElements ||
          layer.scratch > 64 * kMostElements)
        return false;
    }
    model.run(inputs);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace qatc::test
