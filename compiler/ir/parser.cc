#include <llvm/ADT/StringMap.h>

#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verifier.h"

namespace qatc::ir {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Graph run() && {
    try {
      lexer_.accept("\xEF\xBB\xBF");  // A byte order mark.
      while (!lexer_.at_end()) node();
    } catch (const Error& error) {
      fail("line {}: {}", (start_ ? *start_ : lexer_).line(), error.what());
    }
    verify(graph_);
    return std::move(graph_);
  }

 private:
  void node() {
    start_ = lexer_;
    std::string_view name;
    if (lexer_.accept("%")) {
      name = lexer_.word();
      lexer_.expect("=");
    }
    NodeSpec spec = NodeSpec::named(lexer_.word());
    lexer_.expect("(");
    lexer_.list(")", [&] { spec.operands.push_back(operand()); });
    if (lexer_.accept("{")) {
      lexer_.list("}", [&] {
        const std::string key(lexer_.word());
        lexer_.expect("=");
        spec.attributes.set(key, attribute());
      });
    }
    const bool typed = lexer_.accept(":");
    if (typed) {
      spec.type = type();
    } else if (spec.attributes.has(&attrs::Constant::value) && spec.op == Op::Constant) {
      spec.type = NodeSpec::constant(spec.attributes.get(&attrs::Constant::value)).type;
    } else if (spec.quantized || definition(spec.op).result == ops::ResultType::Declared) {
      fail("{} needs a type", spec.name());
    }
    if (lexer_.accept("at [")) {
      lexer_.list("]", [&] { spec.source.modules.push_back(lexer_.quoted()); });
      if (lexer_.peek() == '"') spec.source.line = lexer_.quoted();
    }

    const Type written = spec.type;
    Node* made = graph_.append(std::move(spec));
    const Type& inferred = made->type();
    if (typed &&
        (written.dtype != inferred.dtype || written.quantization != inferred.quantization ||
         !written.admits(inferred.shape))) {
      fail("the type of {} is {}, not {}", made->name(), to_string(inferred), to_string(written));
    }
    if (!name.empty() && !values_.try_emplace(name, made).second)
      fail("%{} is defined twice", name);
  }

  Node* operand() {
    if (lexer_.accept("none")) return nullptr;
    lexer_.expect("%");
    const std::string_view name = lexer_.word();
    Node* value = values_.lookup(name);
    if (!value) fail("%{} is not defined", name);
    return value;
  }

  Attribute attribute() {
    if (lexer_.peek() == '"') return lexer_.quoted();
    if (lexer_.accept("[")) return numbers<int64_t>("]");
    const std::string_view word = lexer_.word();
    if (const auto dtype = parse_dtype(word)) return tensor(*dtype);
    if (is_integer_text(word)) return Lexer::to_number<int64_t>(word);
    return Lexer::to_number<double>(word);
  }

  template <class T>
  std::vector<T> numbers(std::string_view close) {
    std::vector<T> values;
    lexer_.list(close, [&] { values.push_back(lexer_.number<T>()); });
    return values;
  }

  Tensor tensor(DType dtype) {
    const Shape extents = shape();
    lexer_.expect("(");
    return with_element_type(dtype, [&]<class T>(T) {
      const std::vector<T> values = numbers<T>(")");
      if (element_count(extents) != std::ssize(values)) {
        fail("{} values do not fill the shape {}", values.size(), to_string(extents));
      }
      Tensor result(dtype, extents);
      std::ranges::copy(values, result.values<T>().begin());
      return result;
    });
  }

  Shape shape() {
    Shape extents;
    lexer_.expect("[");
    lexer_.list(
        "]", [&] { extents.push_back(lexer_.accept("?") ? kDynamic : lexer_.number<int64_t>()); });
    return extents;
  }

  Type type() {
    const std::string_view word = lexer_.word();
    const auto dtype = parse_dtype(word);
    if (!dtype) fail("there is no type '{}'", word);
    if (dtype == DType::Size) return {DType::Size};
    Type result{*dtype, shape()};
    if (!lexer_.accept("<")) return result;
    Quantization& q = result.quantization.emplace();
    lexer_.list(">", [&] {
      const std::string_view key = lexer_.word();
      lexer_.expect("=");
      if (key == "scale") {
        if (lexer_.accept("per_token")) return;
        q.scales = lexer_.accept("[") ? numbers<float>("]") : std::vector{lexer_.number<float>()};
      } else if (key == "zero_point" || key == "bits") {
        (key == "bits" ? q.bits : q.zero_point) = lexer_.number<int32_t>();
      } else {
        fail("a quantization has a scale, a zero_point and bits, but no '{}'", key);
      }
    });
    return result;
  }

  Lexer lexer_;
  std::optional<Lexer> start_;  // Of the node being read.
  Graph graph_;
  llvm::StringMap<Node*> values_;
};

}  // namespace

Graph parse(std::string_view text) { return Parser(text).run(); }

}  // namespace qatc::ir
