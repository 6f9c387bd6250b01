#include <cstring>

#include "qatc/runtime.h"
#include "runtime/api/image_input.h"
#include "runtime/base/float_mode.h"
#include "runtime/base/fork.h"
#include "runtime/model.h"

namespace qatc::runtime {
namespace {

static_assert(QATC_COMPLEX64 == static_cast<int>(DType::C64) &&
              QATC_UINT8 == static_cast<int>(DType::U8));

// Not a string, whose assignment could throw.
thread_local std::array<char, 4096> last_error;

int failed(std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return 1;
}

/// No exception may cross into C.
template <class Action>
int reported(const Action& action) noexcept {
  try {
    action();
    return 0;
  } catch (const std::bad_alloc&) {
    return failed("out of memory");
  } catch (const std::exception& error) {
    return failed(error.what());
  } catch (...) {
    return failed("the fallback threw an exception; it must return a message instead");
  }
}

void describe(DType dtype, const Shape& shape, qatc_tensor& to) {
  if (shape.size() > QATC_MAX_RANK)
    fail("the shape {} has more than {} axes", to_string(shape), QATC_MAX_RANK);
  to.dtype = dtype == DType::Size ? QATC_INT64 : static_cast<qatc_dtype>(dtype);
  to.rank = dtype == DType::Size ? -1 : static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, to.shape);
}

std::vector<Tensor> borrow(const qatc_tensor* tensors, size_t count, bool with_data) {
  std::vector<Tensor> result;
  for (const qatc_tensor& tensor : std::span(tensors, tensors ? count : 0)) {
    int32_t number = 0;  // Not as the enum, which may hold anything.
    std::memcpy(&number, &tensor.dtype, sizeof number);
    if (number < 0 || number > QATC_COMPLEX64 || tensor.rank < 0 || tensor.rank > QATC_MAX_RANK) {
      fail("tensor {} has an unknown dtype, or not from 0 to {} axes", result.size(),
           QATC_MAX_RANK);
    }
    const Tensor& made = result.emplace_back(Tensor::borrow(
        static_cast<DType>(number), {tensor.shape, tensor.shape + tensor.rank}, tensor.data));
    if (with_data && made.size() > 0 &&
        (!tensor.data || reinterpret_cast<uintptr_t>(tensor.data) % size_of(made.dtype()) != 0)) {
      fail("the data of tensor {} is null, or not aligned to its elements", result.size() - 1);
    }
  }
  return result;
}

class Fallback final : public AtenHook {
 public:
  explicit Fallback(const qatc_options& options)
      : function_(options.fallback), user_(options.fallback_user) {}

  Result call(const std::string& text, std::span<const Tensor> operands) const override {
    std::vector<qatc_tensor> plain(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      describe(operands[i].dtype(), operands[i].shape(), plain[i]);
      plain[i].data = operands[i].data();
    }
    qatc_tensor result{};
    if (const char* message = function_(user_, text.c_str(), plain.data(), plain.size(), &result))
      fail("{}", message);
    return {borrow(&result, 1, true)[0].clone(), 0};
  }

 private:
  qatc_fallback function_;
  void* user_;
};

/// An older caller's struct is shorter, and a newer one's longer.
qatc_options complete(const qatc_options* given) {
  qatc_options options = QATC_OPTIONS_INIT;
  if (given && given->size < sizeof given->size) fail("start the options from QATC_OPTIONS_INIT");
  if (given) std::memcpy(&options, given, std::min(given->size, sizeof options));
  return options;
}

Program adapted(Program program, const qatc_options& options) {
  const size_t count = options.image_channels;
  if (count == 0) return program;
  if (!options.image_mean || !options.image_std) fail("give both image_mean and image_std");
  return with_image_input(program, {options.image_mean, options.image_mean + count},
                          {options.image_std, options.image_std + count});
}

const char* port_of(const std::vector<Port>& ports, size_t index, qatc_tensor* type) {
  if (index >= ports.size()) return nullptr;
  if (type) describe(ports[index].type.dtype, ports[index].type.shape, *type);
  return ports[index].name.c_str();
}

}  // namespace
}  // namespace qatc::runtime

using namespace qatc;
using namespace qatc::runtime;

struct qatc_model {
  qatc_model(Program program, const qatc_options& options)
      : fallback(options),
        structure(program.back().attributes.get(&attrs::Output::structure)),
        model(adapted(std::move(program), options),
              {options.threads, options.isa ? options.isa : "",
               options.fallback ? &fallback : nullptr,
               options.max_plans ? options.max_plans : Options().plans}) {
    qatc_tensor type;  // So that asking for a port cannot fail.
    for (size_t i = 0; port_of(model.inputs(), i, &type);) ++i;
    for (size_t i = 0; port_of(model.outputs(), i, &type);) ++i;
  }

  Fallback fallback;
  std::string structure;
  Model model;
};

const char* qatc_version() { return QATC_VERSION; }
const char* qatc_last_error() { return last_error.data(); }

int qatc_load_file(const char* path, const qatc_options* options, qatc_model** model) {
  return reported([&] {
    const ForkGate gate;
    const DefaultFloatMode mode;
    if (!path || !model) fail("the path, or the place for the model, is null");
    Program program = load_program(path);
    *model = at_place(path, [&] { return new qatc_model(std::move(program), complete(options)); });
  });
}

int qatc_load_memory(const void* bytes, size_t size, const qatc_options* options,
                     qatc_model** model) {
  return reported([&] {
    const ForkGate gate;
    const DefaultFloatMode mode;
    if (!bytes || !model) fail("the bytes, or the place for the model, are null");
    const Tensor file = Tensor::borrow(DType::U8, {static_cast<int64_t>(size)}, bytes).clone();
    *model = at_place("the model in memory", [&] {
      return new qatc_model(deserialize(file, /*takes_file=*/true), complete(options));
    });
  });
}

void qatc_free(qatc_model* model) { delete model; }

size_t qatc_input_count(const qatc_model* model) { return model->model.inputs().size(); }
size_t qatc_output_count(const qatc_model* model) { return model->model.outputs().size(); }
const char* qatc_input(const qatc_model* model, size_t index, qatc_tensor* type) {
  return port_of(model->model.inputs(), index, type);
}
const char* qatc_output(const qatc_model* model, size_t index, qatc_tensor* type) {
  return port_of(model->model.outputs(), index, type);
}
const char* qatc_output_structure(const qatc_model* model) { return model->structure.c_str(); }

int qatc_describe_outputs(const qatc_model* model, const qatc_tensor* inputs, size_t input_count,
                          qatc_tensor* outputs, size_t output_count) {
  return reported([&] {
    const std::vector<Shape> shapes =
        model->model.output_shapes(borrow(inputs, input_count, false));
    if (!outputs || output_count != shapes.size())
      fail("the model has {} outputs, not {}", shapes.size(), output_count);
    for (size_t i = 0; i < output_count; ++i)
      describe(model->model.outputs()[i].type.dtype, shapes[i], outputs[i]);
  });
}

int qatc_run(const qatc_model* model, const qatc_tensor* inputs, size_t input_count,
             const qatc_tensor* outputs, size_t output_count) {
  return reported([&] {
    model->model.run(borrow(inputs, input_count, true), borrow(outputs, output_count, true));
  });
}
