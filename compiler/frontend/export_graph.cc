#include "compiler/frontend/export_graph.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/frontend/schema_matching.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/eval/module_spec.h"
#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/export_guards.h"
#include "compiler/frontend/missing_ops.h"

namespace qatc::frontend {
namespace {

namespace jit = torch::jit;
using namespace export_schema;
using Values = std::vector<jit::Value*>;

/// The overload that a node names. The archive spells `x + 1` as add.Tensor, so where a number
/// stands for `other`, it is that overload's twin for numbers. Null if LibTorch names it otherwise.
std::shared_ptr<jit::Operator> overload_of(const std::string& name, const Json& node) {
  std::string overload =
      llvm::StringRef(node.at("target").get<std::string>()).rsplit('.').second.str();
  if (overload == "default") overload.clear();
  const bool by_number = llvm::any_of(node.at("inputs"), [](const Json& input) {
    return input.at("name") == "other" && !input.at("arg").contains("as_tensor");
  });
  const bool of_tensor =
      !node["inputs"].empty() && node["inputs"][0].at("arg").contains("as_tensor");
  const bool wants_tensor = overload.empty() || overload.starts_with("Tensor");
  if (by_number && of_tensor && wants_tensor) {
    const std::string twin = overload == "Tensor_mode" ? "Scalar_mode" : "Scalar";
    if (auto found = jit::findOperatorFor({name, twin})) return found;
  }
  return jit::findOperatorFor({name, overload});
}

class GraphWriter {
 public:
  GraphWriter(const jit::Module& module, const std::map<std::string, eval::StateEntry>& tensors,
              std::vector<std::string> input_names)
      : self_(graph_->addInput("self")->setType(module.type())),
        tensors_(tensors),
        input_names_(std::move(input_names)) {}

  ExportedGraph write(const Json& program) {
    std::vector<Type> inputs;
    const Json& source = program.at("graph_module");
    const Json& graph = source.at("graph");
    const Json& signature = source.at("signature");
    for (const Json& spec : signature.at("input_specs"))
      declare(spec, graph.at("tensor_values"), inputs);
    write_guards(program);
    write_nodes(graph.at("nodes"));
    Values results;
    for (const Json& spec : signature.at("output_specs")) {
      const auto [kind, about] = alternative(spec);
      if (kind == "user_output") results.push_back(argument(about.at("arg")));
      for (const char* key : {"buffer_name", "parameter_name"}) {
        if (!kind.ends_with("_mutation") || !about.contains(key)) continue;
        fail("it changes '{}', and an int8 model keeps no state; pass the state in and return it{}",
             about[key].get<std::string>(),
             updates_norms_ ? ", or export the model in eval mode" : "");
      }
    }
    std::ranges::reverse(results);
    const Json nest = parse(
        source.at("module_call_graph").at(0).at("signature").at("out_spec").get<std::string>());
    graph_->registerOutput(nested(nest.at(1), results));
    mark_results_of_calls();
    return {graph_, std::move(inputs), updates_norms_, drops_out_};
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
      const size_t index = inputs.size() - 1;
      values_[name] = graph_->addInput(index < input_names_.size() ? input_names_[index] : name)
                          ->setType(c10::TensorType::get());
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

  /// Ahead of all else, `forward` asserts what the export assumed of the inputs' sizes.
  void write_guards(const Json& program) {
    const Guards guards = guards_of(program);
    const eval::ScriptModule module = [&] {
      try {
        return eval::guarded(
            [&] { return eval::build_module({.class_name = "Guards", .source = guards.method}); });
      } catch (const Error& error) {
        fail(
            "qatc cannot read its conditions on the inputs' sizes ({}); export it with fewer "
            "dynamic sizes",
            error.what());
      }
    }();
    const auto checks = module.get().get_method("forward").graph()->copy();
    checks->eraseInput(0);
    label(*checks->block(), guards);
    jit::insertGraph(*graph_, *checks, graph_->inputs().slice(1));
  }

  static void label(jit::Block& block, const Guards& guards) {
    for (jit::Node* node : block.nodes()) {
      const auto source = node->sourceRange().source();
      const size_t line = source ? source->lineno_for_offset(node->sourceRange().start()) : 0;
      if (guards.conditions.contains(line))
        node->s_(c10::Symbol::attr(kPlaceAttribute), guards.conditions.at(line));
      for (jit::Block* inner : node->blocks()) label(*inner, guards);
    }
  }

  /// A condition on sizes that the graph itself asserts.
  void write_assertion(const Json& node) {
    // u0, u1, ... are sizes that values decide. The import refuses whatever else needs one.
    const std::string message = node.at("inputs").at(1).at("arg").value("as_string", "");
    if (llvm::Regex("[^[:alnum:]_]u[0-9]+[^[:alnum:]_]").match(message)) return;
    jit::Node* branch = graph_->insertNode(
        graph_->create(c10::prim::If, {argument(node.at("inputs").at(0).at("arg"))}, 0));
    branch->addBlock();
    const jit::WithInsertPoint otherwise(branch->addBlock());
    graph_->insert(c10::prim::RaiseException, {c10::IValue(message)});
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

  void define(const Json& output, jit::Value* value) {
    const auto [kind, about] = alternative(output);
    if (kind == "as_tensor") values_[about.at("name")] = value;
    // To TorchScript the result of `item` is any number, which no list of sizes would take.
    if (kind == "as_sym_int" && value->type()->kind() == c10::TypeKind::NumberType)
      value = graph_->insert(c10::aten::Int, {value});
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
      if (name == "aten::_assert_scalar") write_assertion(node);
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
      const Json marks = parse(notes.value("custom", "{}"));
      jit::Node* before = graph_->return_node()->prev();
      try {
        write_call(name, node, place);
      } catch (const jit::ErrorReport&) {
        fail(
            "qatc cannot read its call of {}{}; spell that another way, or export the part before "
            "it",
            node["target"].get<std::string>(), path.empty() ? "" : " in " + path);
      }
      for (jit::Node* made = before->next(); made != graph_->return_node(); made = made->next()) {
        for (Call* call : open_) call->nodes.push_back(made);
        if (marks.contains(kSiteAttribute))
          made->i_(c10::Symbol::attr(kSiteAttribute), marks[kSiteAttribute]);
      }
    }
  }

  void write_call(const std::string& name, const Json& node, const jit::SourceRange& place) {
    const Json& outputs = node.at("outputs");
    if (name == "aten::pow" && outputs.at(0).contains("as_sym_int"))
      return define(outputs[0], integer_power(node.at("inputs"), place));
    if (name == "aten::sym_ite") return define(outputs.at(0), choice(node.at("inputs"), place));
    register_stand_in(name, outputs.size());
    const bool by_position =
        is_stand_in(name) || !node["target"].get<std::string>().starts_with("torch.ops.");
    const auto is_given = [&](const Json& input) {
      return input.at("name") == "running_mean" && !input.at("arg").contains("as_none");
    };
    const auto drops_nothing = [](const Json& input) {
      return input.at("name") == "p" && input.at("arg").value("as_float", 1.0) == 0;
    };
    const bool is_norm = llvm::any_of(node.at("inputs"), is_given);
    const bool has_mode = is_norm || name.find("dropout") != std::string::npos;
    const std::shared_ptr<jit::Operator> overload = by_position ? nullptr : overload_of(name, node);
    std::vector<jit::NamedValue> positional;
    std::vector<jit::NamedValue> named;
    for (const Json& input : node["inputs"]) {
      const std::string key = input.at("name");
      jit::Value* value = argument(input.at("arg"));
      const bool is_switch = has_mode && (key == "train" || key == "training");
      if (is_switch || key == "dropout_p") {
        const bool was_on =
            input["arg"].value("as_bool", false) || input["arg"].value("as_float", 0.0) > 0;
        (is_norm ? updates_norms_ : drops_out_) |=
            was_on && !llvm::any_of(node["inputs"], drops_nothing);
        value = graph_->insertConstant(is_switch ? c10::IValue(false) : c10::IValue(0.0));
      }
      if (overload) value = as_argument(value, overload->schema(), key);
      by_position || (named.empty() && positional.empty() && key == "self")
          ? positional.emplace_back(value)
          : named.emplace_back(key, value);
    }
    jit::Value* result =
        overload ? insert(overload->schema(), positional, named, place)
                 : graph_->insert(c10::Symbol::fromQualString(name), positional, named, place);
    if (outputs.size() == 1) return define(outputs[0], result);
    for (size_t i = 0; i < outputs.size(); ++i)
      define(outputs[i], result->node()->input(i));  // It is a tuple.
  }

  /// TorchScript's power of integers is a float, which the import could not keep as a size.
  jit::Value* integer_power(const Json& inputs, const jit::SourceRange& place) {
    constexpr int64_t kMostFactors = 8;
    jit::Value* base = argument(inputs.at(0).at("arg"));
    jit::Value* exponent = argument(inputs.at(1).at("arg"));
    const int64_t factors = jit::constant_as<int64_t>(exponent).value_or(0);
    if (factors < 1 || factors > kMostFactors) {
      jit::Value* power = graph_->insert(c10::aten::pow, {base, exponent}, {}, place);
      return graph_->insert(c10::aten::Int, {power}, {}, place);
    }
    jit::Value* product = base;
    for (int64_t i = 1; i < factors; ++i)
      product = graph_->insert(c10::aten::mul, {product, base}, {}, place);
    return product;
  }

  /// `a if condition else b` on sizes, without a branch that would fix the condition.
  jit::Value* choice(const Json& inputs, const jit::SourceRange& place) {
    const auto input = [&](size_t index) { return argument(inputs.at(index).at("arg")); };
    jit::Value* holds = graph_->insert(c10::aten::Int, {input(0)}, {}, place);
    jit::Value* gap = graph_->insert(c10::aten::sub, {input(1), input(2)}, {}, place);
    jit::Value* step = graph_->insert(c10::aten::mul, {holds, gap}, {}, place);
    return graph_->insert(c10::aten::add, {input(2), step}, {}, place);
  }

  jit::Value* insert(const c10::FunctionSchema& schema, at::ArrayRef<jit::NamedValue> positional,
                     at::ArrayRef<jit::NamedValue> named, const jit::SourceRange& place) {
    const jit::MatchedSchema matched = jit::matchSchema(schema, place, *graph_, positional, named);
    jit::Node* call = graph_->insertNode(
        graph_->create(c10::Symbol::fromQualString(schema.name()), matched.inputs, 0));
    call->setSourceRange(place);
    for (const c10::TypePtr& type : matched.return_types) call->addOutput()->setType(type);
    if (call->outputs().size() == 1) return call->output();
    return graph_->insertNode(graph_->createTuple(call->outputs()))->output();
  }

  /// The archive is as loose as Python: a number may stand for a tensor, and a list of tensors for
  /// one of optional tensors.
  jit::Value* as_argument(jit::Value* value, const c10::FunctionSchema& schema,
                          const std::string& name) {
    const auto index = schema.argumentIndexWithName(name);
    if (!index) return value;
    const c10::Type& wanted = *schema.arguments()[*index].type();
    if (wanted.kind() == c10::TypeKind::TensorType) return as_tensor(value);
    if (value->node()->kind() == c10::prim::ListConstruct &&
        wanted == *c10::ListType::ofOptionalTensors())
      value->setType(c10::ListType::ofOptionalTensors());
    return value;
  }

  /// A number as a tensor without axes, which takes part in type promotion as the number did.
  jit::Value* as_tensor(jit::Value* value) {
    const c10::TypeKind kind = value->type()->kind();
    if (kind == c10::TypeKind::TensorType) return value;
    const at::ScalarType type = kind == c10::TypeKind::FloatType
                                    ? at::kFloat
                                    : (kind == c10::TypeKind::BoolType ? at::kBool : at::kLong);
    if (const auto number = jit::toIValue(value))
      return graph_->insertConstant(at::scalar_tensor(number->toScalar(), type));
    return graph_->insert(c10::aten::scalar_tensor, {value}, {{"dtype", c10::IValue(type)}});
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
    const bool is_flat = llvm::all_of(
        items, [](const jit::Value* item) { return item->type()->cast<c10::TensorType>(); });
    const c10::TypePtr type = is_flat ? c10::TypePtr(c10::TensorType::get()) : c10::AnyType::get();
    if (spec["type"] == "builtins.list")
      return graph_->insertNode(graph_->createList(type, items))->output();
    if (keys.empty() || keys.size() != items.size())
      return graph_->insertNode(graph_->createTuple(items))->output();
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
  std::vector<std::string> input_names_;
  std::map<std::string, jit::Value*> values_;
  std::deque<Call> calls_;
  std::vector<Call*> open_;
  bool updates_norms_ = false;
  bool drops_out_ = false;
};

}  // namespace

ExportedGraph write_exported_graph(const Json& program, const jit::Module& module,
                                   const std::map<std::string, eval::StateEntry>& tensors,
                                   std::vector<std::string> input_names) {
  return GraphWriter(module, tensors, std::move(input_names)).write(program);
}

}  // namespace qatc::frontend
