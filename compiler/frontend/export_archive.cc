#include "compiler/frontend/export_archive.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <nlohmann/json.hpp>

#include "compiler/eval/module_spec.h"
#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/missing_ops.h"

namespace qatc::frontend {
namespace {

namespace jit = torch::jit;
using Json = nlohmann::json;
using Read = std::function<Tensor(const std::string&)>;
using Values = std::vector<jit::Value*>;

/// Python writes Infinity and NaN, which JSON lacks. They become strings.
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

/// A union is an object with one key.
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

/// The example's extent stands in for a dynamic one.
int64_t extent_of(const Json& size) {
  return (size.contains("as_expr") ? size["as_expr"].at("hint") : size).at("as_int");
}

Shape extents_of(const Json& sizes) {
  Shape shape;
  for (const Json& size : sizes) shape.push_back(extent_of(size));
  return shape;
}

/// The parameters, buffers and constants, by name. Tied ones share their elements.
std::map<std::string, eval::StateEntry> read_tensors(const Read& read) {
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
        const at::Tensor tensor = eval::to_torch(bytes)
                                      .view(scalar_type(meta.at("dtype")))
                                      .as_strided(shape, extents_of(meta.at("strides")),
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

/// The op that LibTorch has for a target such as "torch.ops.aten.add.Tensor" or "_operator.mul".
std::string op_name(llvm::StringRef target) {
  if (target.consume_front("torch.ops.")) {
    const auto [space, rest] = target.split('.');
    llvm::StringRef name = rest.split('.').first;
    if (name == "sym_size" || name == "sym_numel") name.consume_front("sym_");
    return sformat("{}::{}", space.str(), name.str());
  }
  static const std::map<llvm::StringRef, std::string> renamed = {
      {"and_", "aten::__and__"},    {"mod", "aten::remainder"},   {"or_", "aten::__or__"},
      {"sym_float", "aten::Float"}, {"sym_int", "aten::Int"},     {"sym_max", "prim::max"},
      {"sym_min", "prim::min"},     {"sym_not", "aten::__not__"}, {"truediv", "aten::div"},
      {"trunc", "aten::Int"}};
  const llvm::StringRef name = target.rsplit('.').second;
  return renamed.contains(name) ? renamed.at(name) : "aten::" + name.str();
}

/// The user's innermost frame, as a trace spells it.
std::string frame_of(llvm::StringRef stack) {
  std::string found;
  for (llvm::StringRef line : llvm::split(stack, '\n')) {
    line = line.trim();
    if (!line.consume_front("File \"") || line.contains("/torch/")) continue;
    const auto [path, rest] = line.split("\", line ");
    found = sformat("{}({}): forward\n", path.str(), rest.split(',').first.str());
  }
  return found;
}

class GraphWriter {
 public:
  GraphWriter(const jit::Module& module, const std::map<std::string, eval::StateEntry>& tensors)
      : self_(graph_->addInput("self")->setType(module.type())), tensors_(tensors) {}

  std::shared_ptr<jit::Graph> write(const Json& source, std::vector<Type>& inputs) {
    const Json& graph = source.at("graph");
    const Json& signature = source.at("signature");
    for (const Json& spec : signature.at("input_specs"))
      declare(spec, graph.at("tensor_values"), inputs);
    write_nodes(graph.at("nodes"));
    Values results;
    for (const Json& spec : signature.at("output_specs")) {
      if (spec.contains("user_output")) results.push_back(argument(spec["user_output"].at("arg")));
    }
    std::ranges::reverse(results);
    const Json nest = parse(
        source.at("module_call_graph").at(0).at("signature").at("out_spec").get<std::string>());
    graph_->registerOutput(nested(nest.at(1), results));
    mark_results_of_calls();
    return graph_;
  }

 private:
  /// One call of a module, and the nodes that it is made of.
  struct Call {
    std::string key, path;
    std::vector<jit::Node*> nodes;
  };

  void declare(const Json& spec, const Json& metas, std::vector<Type>& inputs) {
    const auto [kind, about] = alternative(spec);
    if (kind == "constant_input") return;
    if (kind == "user_input" && about.at("arg").contains("as_tensor")) {
      const std::string name = about["arg"]["as_tensor"].at("name");
      const at::ScalarType type = scalar_type(metas.at(name).at("dtype"));
      inputs.push_back({at::isFloatingType(type)
                            ? DType::F32
                            : eval::dtype_of(at::empty({0}, type)).value_or(DType::I64),
                        extents_of(metas[name].at("sizes"))});
      values_[name] = graph_->addInput(name)->setType(c10::TensorType::get());
      return;
    }
    if (!about.contains(kind + "_name") || kind == "custom_obj")
      fail("it takes more than tensors; wrap the model, and export that");
    const std::string path = about[kind + "_name"];
    jit::Value*& value = values_[about.at("arg").at("name")];
    if (kind == "tensor_constant") {
      value = graph_->insertConstant(eval::to_torch(tensors_.at(path).value));
      return;
    }
    value = self_;
    for (const llvm::StringRef part : llvm::split(path, '.'))
      value = graph_->insertGetAttr(value, part.str());
  }

  jit::Value* list(const c10::TypePtr& type, const Json& items,
                   const std::function<jit::Value*(const Json&)>& read) {
    Values values;
    for (const Json& item : items) values.push_back(read(item));
    return graph_->insertNode(graph_->createList(type, values))->output();
  }

  jit::Value* argument(const Json& json) {
    const auto [kind, value] = alternative(json);
    const auto inner = [this](const Json& item) { return argument(item); };
    if (kind == "as_name") return values_.at(value);
    if (kind == "as_tensor") return values_.at(value.at("name"));
    if (llvm::is_contained({"as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"},
                           kind))
      return argument(value);
    if (kind == "as_tensors")
      return list(c10::TensorType::get(), value,
                  [this](const Json& item) { return values_.at(item.at("name")); });
    if (kind == "as_optional_tensors") return list(c10::OptionalType::ofTensor(), value, inner);
    if (kind == "as_sym_ints") return list(c10::IntType::get(), value, inner);
    if (kind == "as_sym_floats") return list(c10::FloatType::get(), value, inner);
    return graph_->insertConstant(literal(kind, value));
  }

  static c10::IValue literal(const std::string& kind, const Json& value) {
    if (kind == "as_none") return {};
    if (kind == "as_bool") return value.get<bool>();
    if (kind == "as_int") return value.get<int64_t>();
    if (kind == "as_float")
      return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
    if (kind == "as_string") return value.get<std::string>();
    if (kind == "as_ints") return value.get<std::vector<int64_t>>();
    if (kind == "as_floats") return value.get<std::vector<double>>();
    if (kind == "as_scalar_type")
      return at::isReducedFloatingType(scalar_type(value)) ? at::kFloat : scalar_type(value);
    if (kind == "as_device") return c10::Device(c10::kCPU);
    if (kind == "as_layout") return at::kStrided;
    if (kind == "as_memory_format") {
      return std::array{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast,
                        at::MemoryFormat::ChannelsLast3d, at::MemoryFormat::Preserve}
          .at(value.get<size_t>() - 1);
    }
    fail("it has an argument '{}', which qatc does not read; trace the model instead", kind);
  }

  void define(const Json& output, jit::Value* value) {
    const auto [kind, about] = alternative(output);
    if (kind == "as_tensor") values_[about.at("name")] = value;
    if (kind.starts_with("as_sym_") && about.contains("as_name")) values_[about["as_name"]] = value;
    if (kind != "as_tensors") return;
    jit::Node* items = graph_->insertNode(graph_->createListUnpack(value, about.size()));
    for (size_t i = 0; i < about.size(); ++i) values_[about[i].at("name")] = items->output(i);
  }

  /// Returns the path of the innermost module.
  std::string enter(llvm::StringRef stack) {
    size_t depth = 0;
    for (const llvm::StringRef entry : llvm::split(stack, ';')) {
      const auto [key, rest] = entry.split(',');
      if (depth < open_.size() && open_[depth]->key != key) open_.resize(depth);
      if (depth++ == open_.size())
        open_.push_back(&calls_.emplace_back(key.str(), rest.split(',').first.str()));
    }
    open_.resize(depth);
    return open_.empty() ? "" : open_.back()->path;
  }

  static jit::ScopePtr scope(std::string_view kind, const std::string& path) {
    return c10::make_intrusive<jit::Scope>()->push(c10::Symbol::scope(std::string(kind) + path));
  }

  void write_nodes(const Json& nodes) {
    for (const Json& node : nodes) {
      const std::string name = op_name(node.at("target").get<std::string>());
      if (name.starts_with("aten::_assert") || name.starts_with("aten::sym_constrain")) continue;
      if (name.starts_with("higher_order::")) {
        inline_region(name, node);
        continue;
      }
      const Json& notes = node.at("metadata");
      const std::string path = enter(notes.value("nn_module_stack", ""));
      const std::string frame = frame_of(notes.value("stack_trace", ""));
      const jit::SourceRange place(std::make_shared<jit::Source>(frame), 0, frame.size());
      graph_->set_current_scope(scope(kInModule, path));
      jit::Node* before = graph_->return_node()->prev();
      write_call(name, node, place);
      for (jit::Node* made = before->next(); made != graph_->return_node(); made = made->next()) {
        for (Call* call : open_) call->nodes.push_back(made);
      }
    }
  }

  void write_call(const std::string& name, const Json& node, const jit::SourceRange& place) {
    const Json& outputs = node.at("outputs");
    register_stand_in(name, outputs.size());
    const bool by_position =
        is_stand_in(name) || !node["target"].get<std::string>().starts_with("torch.ops.");
    const auto is_given = [&](const Json& input) {
      return input.at("name") == "running_mean" && !input.at("arg").contains("as_none");
    };
    const bool has_mode =
        name.find("dropout") != std::string::npos || llvm::any_of(node.at("inputs"), is_given);
    std::vector<jit::NamedValue> positional;
    std::vector<jit::NamedValue> named;
    for (const Json& input : node["inputs"]) {
      const std::string key = input.at("name");
      const bool is_mode = has_mode && (key == "train" || key == "training");
      jit::Value* value = is_mode ? graph_->insertConstant(false) : argument(input.at("arg"));
      by_position || (named.empty() && key == "self") ? positional.emplace_back(value)
                                                      : named.emplace_back(key, value);
    }
    jit::Value* result =
        graph_->insert(c10::Symbol::fromQualString(name), positional, named, place);
    if (outputs.size() == 1) return define(outputs[0], result);
    for (size_t i = 0; i < outputs.size(); ++i)
      define(outputs[i], result->node()->input(i));  // It is a tuple.
  }

  /// What runs without gradients, or with autocast, is part of the graph like the rest.
  void inline_region(const std::string& name, const Json& node) {
    if (!name.starts_with("higher_order::wrap_with_")) {
      fail(
          "it has {}, by which a tensor's value steers the program; use torch.where, or export the "
          "part before it",
          name);
    }
    const Json& inputs = node.at("inputs");
    const auto region = llvm::find_if(
        inputs, [](const Json& input) { return input.at("arg").contains("as_graph"); });
    if (region == inputs.end()) fail("it is damaged; export it again");
    const Json& graph = (*region)["arg"]["as_graph"].at("graph");
    auto outer = values_;
    for (size_t i = 0; i < graph.at("inputs").size(); ++i) {
      auto inner = std::exchange(values_, outer);
      jit::Value* value = argument(inputs.at(region - inputs.begin() + 1 + i).at("arg"));
      values_ = std::move(inner);
      define(graph["inputs"][i], value);
    }
    write_nodes(graph.at("nodes"));
    Values results;
    for (const Json& output : graph.at("outputs")) results.push_back(argument(output));
    values_ = std::move(outer);
    for (size_t i = 0; i < node.at("outputs").size(); ++i)
      define(node["outputs"][i], results.at(i));
  }

  /// Takes the leaves of a pytree from the back of `leaves`.
  jit::Value* nested(const Json& spec, Values& leaves) {
    if (spec.at("type").is_null()) {
      jit::Value* leaf = leaves.at(leaves.size() - 1);
      leaves.pop_back();
      return leaf;
    }
    Values items;
    for (const Json& child : spec.at("children_spec")) items.push_back(nested(child, leaves));
    const std::string context = spec.at("context").is_string() ? spec["context"] : "";
    Values keys;
    for (const Json& key : context.starts_with('[') ? parse(context) : Json::array()) {
      keys.push_back(graph_->insertConstant(key.is_string() ? key.get<std::string>() : key.dump()));
    }
    if (keys.empty() || keys.size() != items.size())
      return graph_->insertNode(graph_->createTuple(items))->output();
    const bool is_flat = llvm::all_of(
        items, [](const jit::Value* item) { return item->type()->cast<c10::TensorType>(); });
    const c10::TypePtr type = is_flat ? c10::TypePtr(c10::TensorType::get()) : c10::AnyType::get();
    return graph_->insertNode(graph_->createDict(c10::StringType::get(), type, keys, items))
        ->output();
  }

  void mark_results_of_calls() {
    std::vector<std::pair<const Call*, Values>> results;
    for (const Call& call : calls_) {
      if (call.path.empty() || call.nodes.empty()) continue;
      const auto is_outside = [&](const jit::Use& use) {
        return use.user->isAfter(call.nodes.back());
      };
      Values& used = results.emplace_back(&call, Values()).second;
      for (jit::Node* node : call.nodes) {
        llvm::copy_if(node->outputs(), std::back_inserter(used), [&](const jit::Value* value) {
          return llvm::any_of(value->uses(), is_outside);
        });
      }
    }
    for (const auto& [call, used] : results) {
      graph_->createTuple(used)
          ->insertAfter(call->nodes.back())
          ->setScope(scope(kLeavesModule, call->path));
    }
  }

  std::shared_ptr<jit::Graph> graph_ = std::make_shared<jit::Graph>();
  jit::Value* self_;
  const std::map<std::string, eval::StateEntry>& tensors_;
  std::map<std::string, jit::Value*> values_;
  std::deque<Call> calls_;
  std::vector<Call*> open_;
};

/// Modules without state are there too, so that each can be named.
eval::ScriptModule module_tree(const Json& source,
                               const std::map<std::string, eval::StateEntry>& tensors) {
  eval::ModuleSpec spec{.class_name = "Exported"};
  for (const Json& input : source.at("signature").at("input_specs")) {
    const auto [kind, about] = alternative(input);
    if (kind == "parameter" || kind == "buffer")
      spec.state.push_back(tensors.at(about.at(kind + "_name")));
  }
  for (const Json& module : source.at("module_call_graph"))
    spec.modules.push_back(
        llvm::StringRef(module.at("fqn").get<std::string>()).split('@').first.str());
  return eval::build_module(spec);
}

}  // namespace

ModelFile load_export_archive(const Read& read) {
  const Json program = parse(as_text(read(kExportedGraph)));
  constexpr int kSchema = 8;
  if (program.at("schema_version").at("major") != kSchema)
    fail("it is not in version {} of torch.export's schema; upgrade qatc, or trace the model",
         kSchema);
  const Json& source = program.at("graph_module");
  const auto tensors = read_tensors(read);
  ModelFile file{module_tree(source, tensors)};
  const jit::Module& module = file.module.get();
  const auto graph = GraphWriter(module, tensors).write(source, file.traced_inputs);
  const c10::QualifiedName name(*module.type()->name(), "forward");
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(name, graph));
  return file;
}

}  // namespace qatc::frontend
