#include "compiler/backend/arrays.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/backend/layer_names.h"
#include "runtime/base/arithmetic.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

template <class T>
Tensor scalar(T value) {
  return Tensor::of<T>({}, {value});
}

template <class T>
Tensor list(const std::vector<T>& values) {
  return Tensor::of<T>({std::ssize(values)}, values);
}

/// The scale of each output channel, whether or not they share one.
std::vector<float> scales_of(const Node& constant) {
  std::vector<float> scales = constant.type().quant().scales;
  scales.resize(constant.type().shape[0], scales[0]);
  return scales;
}

/// The `m` in the op's equation: one for each output channel, for each operand, or just one.
std::vector<float> multipliers_of(const Node& node) {
  if (node.type().is_per_token() || node.is(Op::Attention) || node.is(Op::Recurrent)) return {};
  if (node.is(Op::Linear) && node.input().type().is_per_token()) return {};
  if (node.is(Op::Quantize)) return {inverse_scale(node.type().quant())};
  if (!node.is_quantized() || node.is(Op::Embedding) || node.is(Op::Pointwise)) return {};
  const auto scale = [&](size_t operand) { return node.operand(operand)->type().quant().scale(); };
  std::vector<double> from;
  if (node.def().accumulates()) {
    for (const float other :
         node.is(Op::MatMul) ? std::vector{scale(1)} : scales_of(*node.operand(1)))
      from.push_back(accumulator_scale(scale(0), other));
  } else if (node.is(Op::Mul)) {
    from = {double{scale(0)} * scale(1)};
  } else if (node.is(Op::Affine)) {
    for (const double gain : node.operand(1)->value().values<float>())
      from.push_back(gain * scale(0));
  } else {
    for (size_t i = 0; i < node.data_operands().size(); ++i) from.push_back(scale(i));
    from.back() *= node.get(&attrs::Add::alpha);
  }
  std::vector<float> multipliers;
  multipliers.reserve(from.size());
  for (const double each : from)
    multipliers.push_back(
        multiplier(each, node.type().is_float() ? 1 : node.type().quant().scale()));
  return multipliers;
}

/// To the right, if every multiplier is a power of two.
std::optional<Tensor> shifts_for(const std::vector<float>& multipliers) {
  std::vector<int32_t> shifts;
  for (const float each : multipliers) {
    int exponent = 0;
    if (std::frexp(each, &exponent) != 0.5F) return std::nullopt;
    shifts.push_back(1 - exponent);
  }
  return list(shifts);
}

class Writer {
 public:
  explicit Writer(const ir::Graph& graph) : names_(name_layers(graph)) {
    const auto order = llvm::make_second_range(names_);
    arrays_ = {{"layers", std::vector<std::string>(order.begin(), order.end())},
               {"outputs", inputs_of(graph.output())}};
    for (const auto& [node, name] : names_) {
      layer_ = name;
      add("op", node->spec().name(/*suffix=*/false));
      add("modules", node->source().modules);
      add("inputs", inputs_of(*node));
      add_attributes(*node);
      add_weights(*node);
      add_result(*node);
    }
  }

  std::vector<NamedArray> arrays() && { return std::move(arrays_); }

 private:
  void add(std::string_view key, decltype(NamedArray::value) value) {
    arrays_.push_back({sformat("{}/{}", layer_, key), std::move(value)});
  }

  std::vector<std::string> inputs_of(const Node& node) const {
    std::vector<std::string> names;
    for (const auto [index, operand] : llvm::enumerate(node.operands())) {
      if (!is_stored_with(node, index)) names.push_back(names_.lookup(operand));
    }
    return names;
  }

  void add_attributes(const Node& node) {
    for (const auto& entry : node.attributes()) {
      std::visit(
          [&]<class T>(const T& value) {
            if constexpr (std::is_arithmetic_v<T>) {
              add(entry.first, scalar(value));
            } else if constexpr (std::is_same_v<T, Ints>) {
              add(entry.first, list(value));
            } else {
              add(entry.first, value);
            }
          },
          entry.second);
    }
  }

  void add_weights(const Node& node) {
    for (const auto [index, operand] : llvm::enumerate(node.operands())) {
      if (!operand || !is_stored_with(node, index)) continue;
      const std::string_view name = node.def().operand(index).name;
      add(name, operand->value());
      if (operand->type().quantization) add(sformat("{}_scale", name), list(scales_of(*operand)));
      if (index == 1 && operand->type().dtype == DType::I8)
        add("weight_bits", scalar(operand->type().quant().bits));
    }
  }

  void add_result(const Node& node) {
    if (const std::vector<float> multipliers = multipliers_of(node); !multipliers.empty()) {
      add("multiplier", list(multipliers));
      if (const auto shifts = shifts_for(multipliers)) add("shift", *shifts);
    }
    const Activation activation = std::max(node.activation(), node.def().is_activation);
    if (node.type().is_quantized_activation()) {
      const OutputStage stage = output_stage(node.type().quant(), activation);
      add("scale", scalar(node.type().quant().scale()));
      add("zero_point", scalar(stage.zero_point));
      add("clamp", list<int32_t>({stage.low, stage.high}));
    } else if (const auto& per_token = node.type().quantization; node.type().is_per_token()) {
      add("clamp", list<int32_t>({0, (1 << per_token.value().bits) - 1}));
    } else if (node.type().is_float()) {
      add("clamp", list<float>({interval_of(activation).low, interval_of(activation).high}));
    }
  }

  llvm::MapVector<const Node*, std::string> names_;
  std::string layer_;
  std::vector<NamedArray> arrays_;
};

}  // namespace

std::vector<NamedArray> to_arrays(const ir::Graph& graph) { return Writer(graph).arrays(); }

}  // namespace qatc::backend
