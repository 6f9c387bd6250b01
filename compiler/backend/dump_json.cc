#include <nlohmann/json.hpp>

#include "compiler/backend/dump.h"
#include "compiler/ir/text.h"

namespace qatc::backend {
namespace {

using Json = nlohmann::ordered_json;
using ir::Node;

Json describe_type(const Type& type) {
  Json json = {{"dtype", name_of(type.dtype)}, {"shape", Json::array()}};
  for (const int64_t extent : type.shape)
    json["shape"].push_back(extent == kDynamic ? Json() : Json(extent));
  if (const auto& q = type.quantization) {
    json["scale"] = q->scales.size() == 1 ? Json(q->scale()) : Json(q->scales);
    json["zero_point"] = q->zero_point;
    if (type.is_per_token()) json["scale"] = json["zero_point"] = "per_token";
    json["bits"] = q->bits;
  }
  return json;
}

/// The type that a weight or bias is stored in, and the integers of an int32 bias.
Json describe_parameter(const Node& operand) {
  const Node& stored = operand.is(ir::Op::Dequantize) ? operand.input() : operand;
  Json json = describe_type(stored.type());
  if (stored.type().dtype == DType::I32 && stored.has(&attrs::Constant::value)) {
    const auto values = stored.value().values<int32_t>();
    json["values"] = std::vector(values.begin(), values.end());
  }
  return json;
}

Json describe_attributes(const Attributes& attributes) {
  Json json = Json::object();
  for (const auto& entry : attributes) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (!std::is_same_v<T, Tensor>) json[entry.first] = value;
        },
        entry.second);
  }
  return json;
}

}  // namespace

std::string to_json(const ir::Graph& graph) {
  const auto numbers = ir::number_nodes(graph);
  std::vector<std::string> lines;
  for (const Node& node : graph) {
    Json json = {
        {"id", numbers.at(&node)},    {"op", node.name()},
        {"operands", Json::array()},  {"modules", node.source().modules},
        {"line", node.source().line}, {"attributes", describe_attributes(node.attributes())}};
    if (!node.is(ir::Op::Output)) json["type"] = describe_type(node.type());
    for (const auto [index, operand] : llvm::enumerate(node.operands())) {
      json["operands"].push_back(operand ? Json(numbers.at(operand)) : Json());
      const auto& [name, role, count] = node.def().operand(index);
      if (operand && (role == ir::Role::Weight || role == ir::Role::Bias))
        json[name] = describe_parameter(*operand);
    }
    lines.push_back(json.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return sformat("{{\"nodes\": [\n{}\n]}}\n", join(lines, ",\n"));
}

}  // namespace qatc::backend
