#include "compiler/frontend/export_schema.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <llvm/ADT/StringExtras.h>

#include "compiler/eval/torch_bridge.h"

namespace qatc::frontend::export_schema {

Json parse(std::string_view text) {
  std::string strict;
  for (bool quoted = false; !text.empty();) {
    const size_t word =
        text.starts_with("-Infinity")
            ? 9
            : (text.starts_with("Infinity") ? 8 : (text.starts_with("NaN") ? 3 : 0));
    const size_t length = word && !quoted ? word : (text[0] == '\\' ? 2 : 1);
    const std::string_view mark = word && !quoted ? "\"" : "";
    strict.append(mark).append(text.substr(0, length)).append(mark);
    quoted ^= text[0] == '"';
    text.remove_prefix(std::min(length, text.size()));
  }
  return Json::parse(strict, [](int depth, Json::parse_event_t, Json&) {
    if (depth > 200) fail("it nests more than 200 deep");
    return true;
  });
}

std::pair<std::string, const Json&> alternative(const Json& value) {
  if (!value.is_object() || value.size() != 1) fail("it is damaged; export it again");
  return {value.begin().key(), value.front()};
}

at::ScalarType scalar_type(const Json& number) {
  constexpr int kBool = 12;  // Up to here, the numbers are one more than LibTorch's.
  if (number == kBool + 1) return at::kBFloat16;
  if (number < 1 || number > kBool) fail("it has a tensor of a type that qatc lacks");
  return static_cast<at::ScalarType>(number.get<int>() - 1);
}

int64_t extent_of(const Json& size) {
  return (size.contains("as_expr") ? size["as_expr"].at("hint") : size).at("as_int");
}

Shape extents_of(const Json& sizes) {
  Shape shape;
  for (const Json& size : sizes) shape.push_back(extent_of(size));
  return shape;
}

std::map<std::string, eval::StateEntry> read_tensors(const ReadRecord& read) {
  std::map<std::string, eval::StateEntry> entries;
  std::map<std::string, Tensor> known;
  for (const std::string kind : {"weights", "constants"}) {
    const Json config = parse(as_text(read(sformat("data/{0}/model_{0}_config.json", kind))));
    for (const auto& [name, entry] : config.at("config").items()) {
      if (entry.at("use_pickle") == true)
        fail("'{}' is no plain tensor; export the float model", name);
      const Json& meta = entry.at("tensor_meta");
      const auto [place, is_new] = known.try_emplace(entry.dump());
      if (is_new) {
        const Tensor bytes =
            read(sformat("data/{}/{}", kind, entry.at("path_name").get<std::string>()));
        const Shape shape = extents_of(meta.at("sizes"));
        require_memory(4 * element_count(shape));
        const at::ScalarType type = scalar_type(meta.at("dtype"));
        const at::Tensor tensor =
            element_count(shape) == 0
                ? at::empty(shape, type)
                : eval::to_torch(bytes).view(type).as_strided(shape, extents_of(meta.at("strides")),
                                                              extent_of(meta.at("storage_offset")));
        place->second = eval::from_torch(tensor.is_floating_point() && entry.at("is_param") == true
                                             ? tensor.to(at::kFloat)
                                             : tensor);
      }
      entries[name] = {name, place->second, entry.at("is_param"), meta.at("requires_grad")};
    }
  }
  return entries;
}

std::string op_name(llvm::StringRef target) {
  if (target.consume_front("torch.ops.")) {
    const auto [space, rest] = target.split('.');
    llvm::StringRef name = rest.split('.').first;
    if (name == "sym_size" || name == "sym_numel") name.consume_front("sym_");
    return sformat("{}::{}", space.str(), name.str());
  }
  static const std::map<llvm::StringRef, std::string> renamed = {
      {"and_", "aten::__and__"},     {"mod", "aten::remainder"},   {"or_", "aten::__or__"},
      {"sym_float", "aten::Float"},  {"sym_int", "aten::Int"},     {"sym_max", "prim::max"},
      {"sym_min", "prim::min"},      {"sym_not", "aten::__not__"}, {"truediv", "aten::div"},
      {"trunc", "aten::Int"},        {"_sym_sqrt", "aten::sqrt"},  {"lshift", "aten::__lshift__"},
      {"rshift", "aten::__rshift__"}};
  const llvm::StringRef name = target.rsplit('.').second;
  return renamed.contains(name) ? renamed.at(name) : "aten::" + name.str();
}

std::string frame_of(llvm::StringRef stack) {
  std::string found;
  for (llvm::StringRef line : llvm::split(stack, '\n')) {
    line = line.trim();
    if (!line.consume_front("File \"") || line.contains("/torch/") || line.contains("/qatc/_"))
      continue;
    const auto [path, rest] = line.split("\", line ");
    found = sformat("{}({}): forward\n", path.str(), rest.split(',').first.str());
  }
  return found;
}

c10::IValue literal(const std::string& kind, const Json& value) {
  if (kind == "as_none") return {};
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_int") return value.get<int64_t>();
  if (kind == "as_float")
    return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
  if (kind == "as_string") return value.get<std::string>();
  if (kind == "as_ints") return value.get<std::vector<int64_t>>();
  if (kind == "as_bools") return c10::IValue(value.get<std::vector<bool>>());
  if (kind == "as_floats") {
    std::vector<double> items;
    for (const Json& item : value) items.push_back(literal("as_float", item).toDouble());
    return items;
  }
  if (kind == "as_scalar_type")
    return at::isReducedFloatingType(scalar_type(value)) ? at::kFloat : scalar_type(value);
  if (kind == "as_device") return c10::Device(c10::kCPU);
  constexpr int kStrided = 7;
  if (kind == "as_layout" && value == kStrided) return at::kStrided;
  if (kind == "as_memory_format") {
    return std::array{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast,
                      at::MemoryFormat::ChannelsLast3d, at::MemoryFormat::Preserve}
        .at(value.get<size_t>() - 1);
  }
  fail(
      "it has an argument of the kind '{}', which qatc does not read; upgrade qatc, or export "
      "the part before it",
      kind);
}

}  // namespace qatc::frontend::export_schema
