#include "compiler/frontend/export_guards.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>

#include <regex>
#include <set>

#include "compiler/frontend/export_schema.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/lexer.h"

namespace qatc::frontend {
namespace {

using export_schema::alternative;
using export_schema::Json;
using export_schema::parse;

struct Input {
  std::string argument;  ///< Of forward.
  std::string steps;     ///< From there to the tensor: "['image'][0]".
  const Json* sizes;
  bool is_keyword;
};

std::string replaced(llvm::StringRef text, llvm::StringRef from, std::string_view to) {
  return join(llvm::split(text, from), to, [](llvm::StringRef part) { return part.str(); });
}

/// The way to each leaf of a pytree. A field of a class is reached like a key.
void collect_steps(const Json& spec, const Json& named_tuples, const std::string& way,
                   std::vector<std::string>& ways) {
  if (spec.at("type").is_null()) return ways.push_back(way);
  const Json& context = spec.at("context");
  const std::string text = context.is_string() ? context.get<std::string>() : "";
  Json keys = text.starts_with('[') ? parse(text) : Json::array();
  if (!keys.empty() && keys[0].is_array()) keys = Json(keys[0]);  // A dataclass's fields.
  if (named_tuples.contains(text)) keys = named_tuples[text].at("field_names");
  for (size_t i = 0; const Json& child : spec.at("children_spec")) {
    const Json key = i < keys.size() ? keys[i] : Json(i);
    const std::string step = key.is_string() ? "'" + key.get<std::string>() + "'" : key.dump();
    collect_steps(child, named_tuples, sformat("{}[{}]", way, step), ways);
    ++i;
  }
}

std::vector<Input> inputs_of(const Json& program) {
  const Json& source = program.at("graph_module");
  const Json& call = source.at("module_call_graph").at(0).at("signature");
  const Json names = call.value("forward_arg_names", Json());
  const Json named_tuples = source.value("treespec_namedtuple_fields", Json::object());
  const Json groups = parse(call.at("in_spec").get<std::string>()).at(1).at("children_spec");
  std::vector<Input> leaves;
  size_t argument = 0;
  for (const bool is_keyword : {false, true}) {
    for (const Json& spec : groups.at(is_keyword ? 1 : 0).at("children_spec")) {
      std::vector<std::string> ways;
      collect_steps(spec, named_tuples, "", ways);
      const std::string name = argument < names.size() ? names[argument] : "";
      for (const std::string& way : ways) leaves.push_back({name, way, nullptr, is_keyword});
      ++argument;
    }
  }
  std::vector<Input> inputs;
  for (size_t leaf = 0; const Json& spec : source.at("signature").at("input_specs")) {
    const auto [kind, about] = alternative(spec);
    if (kind == "constant_input") ++leaf;
    if (kind != "user_input") continue;
    const std::string name = about.at("arg").at("as_tensor").at("name");
    inputs.push_back(leaves.at(leaf++));
    inputs.back().sizes = &source.at("graph").at("tensor_values").at(name).at("sizes");
  }
  return inputs;
}

/// A size as SymPy's srepr gives it, in Python's operators. Adds its symbols to `symbols`.
std::string as_python(const ir::Expr& size, std::set<std::string>& symbols) {
  if (size.text == "Integer") return sformat("({})", size.items.at(0).integer);
  if (size.text == "Symbol") return *symbols.insert(size.items.at(0).text).first;
  static const std::map<std::string, std::string> operators = {
      {"Add", " + "}, {"FloorDiv", " // "}, {"Max", ", "},       {"Min", ", "},
      {"Mod", " % "}, {"Mul", " * "},       {"PythonMod", " % "}};
  if (size.text == "Pow" && size.items.at(1).text == "Integer") {
    const int64_t times = std::clamp<int64_t>(size.items[1].items.at(0).integer, 1, 8);
    return sformat("({})", join(std::vector(times, as_python(size.items[0], symbols)), " * "));
  }
  if (!operators.contains(size.text)) fail("a size is a {}", size.text);
  const std::string& between = operators.at(size.text);
  return sformat(
      "{}({})", between == ", " ? llvm::StringRef(size.text).lower() : "",
      join(size.items, between, [&](const ir::Expr& item) { return as_python(item, symbols); }));
}

class GuardWriter {
 public:
  explicit GuardWriter(const Json& program) : program_(program), inputs_(inputs_of(program)) {}

  Guards run() && {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (size_t axis = 0; const Json& size : *inputs_[i].sizes) add_extent(i, axis++, size);
    }
    for (const Extent& extent : formulas_) solve(extent);
    for (const auto& [symbol, name] : bound_) add_range(symbol, name);
    for (const Json& guard : program_.value("guards_code", Json::array())) add_guard(guard);
    const auto parameter = [](size_t i) { return sformat(", x{}: Tensor", i); };
    return {sformat("def forward(self{}):\n{}    return None\n",
                    join(llvm::seq(inputs_.size()), "", parameter), body_),
            std::move(conditions_)};
  }

 private:
  struct Extent {
    std::string code, name, formula;
    std::set<std::string> symbols;
  };

  void require(std::string_view condition, std::string_view wording) {
    conditions_[1 + std::ranges::count(body_, '\n')] = sformat("that {}", wording);
    body_ += sformat("    assert {}, {}\n", condition,
                     ir::quote(sformat("it was exported for inputs with {}; export it with "
                                       "dynamic_shapes that allow this one",
                                       wording)));
  }

  void add_extent(size_t input, size_t axis, const Json& size) {
    Extent extent{sformat("x{}.size({})", input, axis),
                  sformat("{}{}.size({})", inputs_[input].argument, inputs_[input].steps, axis)};
    if (size.contains("as_int")) {
      const int64_t value = size["as_int"];
      return require(sformat("{} == {}", extent.code, value),
                     sformat("{} == {}", extent.name, value));
    }
    const std::string text = size.at("as_expr").at("expr_str");
    const auto expr = ir::Expr::parse(
        replaced(replaced(replaced(text, "'", "\""), "True", "true"), "False", "false"));
    extent.formula = as_python(expr, extent.symbols);
    if (expr.text == "Symbol" && bound_.emplace(extent.formula, extent.name).second) {
      body_ += sformat("    {} = {}\n", extent.formula, extent.code);
    } else {
      formulas_.push_back(std::move(extent));
    }
  }

  /// A size such as `2 * n + 1` may be all that says what `n` is. Such formulas are linear.
  void solve(const Extent& extent) {
    for (const std::string& symbol : extent.symbols) {
      if (!bound_.emplace(symbol, sformat("{}, of {} = {},", symbol, extent.name, extent.formula))
               .second)
        continue;
      body_ += sformat(
          "    {0} = 0\n    at_0 = {1}\n    {0} = 1\n    {0} = ({2} - at_0) // ({1} - at_0)\n",
          symbol, extent.formula, extent.code);
    }
    require(sformat("{} == {}", extent.code, extent.formula),
            sformat("{} == {}", extent.name,
                    bound_.contains(extent.formula) ? bound_[extent.formula] : extent.formula));
  }

  /// Export gives every size a least value of 2, and PyTorch does not hold inputs to that one.
  void add_range(const std::string& symbol, const std::string& name) {
    const Json range = program_.at("range_constraints").value(symbol, Json::object());
    for (const auto& [key, relation] : {std::pair("min_val", ">="), std::pair("max_val", "<=")}) {
      const Json limit = range.value(key, Json());
      if (!limit.is_number_integer() || (relation[0] == '>' && limit <= 2)) continue;
      require(sformat("{} {} {}", symbol, relation, limit.get<int64_t>()),
              sformat("{} {} {}", name, relation, limit.get<int64_t>()));
    }
  }

  /// The input behind `L['x']['image']`. That of *args or **kwargs starts with their name.
  size_t input_at(const std::string& path) const {
    static const std::regex field(R"(\.(\w+))");
    static const std::regex parts(R"(L\['(\w+)'\](?:\[(?:(\d+)|'(\w+)')\])?(.*))");
    const std::string way = std::regex_replace(path, field, "['$1']");
    std::smatch part;
    std::regex_match(way, part, parts);
    const auto find = [&](const auto& test) {
      return llvm::find_if(inputs_, test) - inputs_.begin();
    };
    size_t index = find([&](const Input& input) {
      return way == sformat("L['{}']{}", input.argument, input.steps);
    });
    if (index == inputs_.size()) {
      const std::string name = part[2].matched ? part.str(1) + "_" + part.str(2) : part.str(3);
      index = find(
          [&](const Input& input) { return input.argument == name && input.steps == part.str(4); });
    }
    if (index == inputs_.size()) fail("there is no input {}", path);
    return index;
  }

  void add_guard(const std::string& guard) {
    // Those on strides chose between ops that give the same values.
    if (guard.find(".stride()") != guard.npos || guard.find(".storage_offset()") != guard.npos)
      return;
    static const std::regex size(R"((L\[[^()]*?)\.size\(\)\[(\d+)\])");
    std::string code;
    std::string rest = guard;
    for (std::smatch match; std::regex_search(rest, match, size); rest = match.suffix())
      code += sformat("{}x{}.size({})", match.prefix().str(), input_at(match.str(1)), match.str(2));
    code += rest;
    for (const auto& [from, to] : {std::pair("torch.sym_float", "float"),
                                   {"torch.sym_int", "int"},
                                   {"torch.sym_", ""},
                                   {"math.trunc", "int"},
                                   {"math.", "aten."}})
      code = replaced(code, from, to);
    require(code, guard.substr(0, 200));
  }

  const Json& program_;
  std::vector<Input> inputs_;
  std::map<std::string, std::string> bound_;  // What a message calls each symbol that has a value.
  std::vector<Extent> formulas_;
  std::string body_;
  std::map<size_t, std::string> conditions_;
};

}  // namespace

Guards guards_of(const Json& program) { return GuardWriter(program).run(); }

std::optional<int64_t> fixed_batch(const Json& program) {
  const std::vector<Input> inputs = inputs_of(program);
  if (inputs.empty() || inputs[0].sizes->empty()) return std::nullopt;
  const Json& size = inputs[0].sizes->front();
  return size.contains("as_int") ? std::optional<int64_t>(size["as_int"]) : std::nullopt;
}

size_t keyword_inputs(const Json& program) {
  return std::ranges::count_if(inputs_of(program), &Input::is_keyword);
}

}  // namespace qatc::frontend
