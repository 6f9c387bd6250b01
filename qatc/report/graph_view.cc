#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include "qatc/report/page.h"

namespace qatc::report {
namespace {

using ir::Node;
using ir::Op;

constexpr int kRowHeight = 22;

struct Row {
  const Node* node;
  std::string block;
  size_t lane = 0;
  std::vector<size_t> sources;  // The lanes of its operands.
  std::vector<size_t> passing;  // The lanes that go on past it.
  bool is_read = false;
};

bool is_drawn(const Node* node) {
  return node && !node->is(Op::Constant) && node->type().dtype != DType::Size;
}

/// "layer1.0" for "layer1.0.conv1": the path up to its first number, or else its first part.
std::string block_of(const std::string& module) {
  std::vector<llvm::StringRef> parts;
  for (const llvm::StringRef part : llvm::split(module, '.')) {
    parts.push_back(part);
    if (!part.empty() && llvm::all_of(part, llvm::isDigit)) return llvm::join(parts, ".");
  }
  return parts.front().str();
}

/// A value holds a lane from its node to its last reader.
std::vector<Row> lay_out(const ir::Graph& graph) {
  struct Lane {
    const Node* value = nullptr;
    int64_t readers = 0;
  };
  std::vector<Lane> lanes;
  std::vector<Row> rows;
  for (const Node& node : graph) {
    if (!is_drawn(&node)) continue;
    Row row{&node, block_of(node.source().module())};
    if (row.block.empty() && !rows.empty()) row.block = rows.back().block;
    for (const Node* operand : llvm::make_filter_range(node.operands(), is_drawn)) {
      const auto lane = std::ranges::find(lanes, operand, &Lane::value);
      row.sources.push_back(lane - lanes.begin());
      --lane->readers;
    }
    for (const auto [index, lane] : llvm::enumerate(lanes)) {
      if (lane.readers > 0) row.passing.push_back(index);
    }
    row.lane = std::ranges::find(lanes, 0, &Lane::readers) - lanes.begin();
    lanes.resize(std::max(lanes.size(), row.lane + 1));
    lanes[row.lane] = {&node, llvm::count_if(node.users(), is_drawn)};
    row.is_read = lanes[row.lane].readers > 0;
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string_view kind_of(const Node& node) {
  if (!is_reported(node)) return "door";
  return is_int8(node) ? "int8" : (node.is(Op::Aten) ? "aten" : "float");
}

Html lanes_of(const Row& row, double pitch, double width) {
  const auto x = [&](size_t lane) { return 8 + pitch * static_cast<double>(lane); };
  constexpr int kMiddle = kRowHeight / 2;
  std::string path;
  for (const size_t lane : row.passing) path += sformat("M{:g} 0V{}", x(lane), kRowHeight);
  for (const size_t lane : row.sources)
    path += sformat("M{0:g} 0Q{0:g} {2} {1:g} {2}", x(lane), x(row.lane), kMiddle);
  if (row.is_read) path += sformat("M{:g} {}V{}", x(row.lane), kMiddle, kRowHeight);
  return Html(
      R"(<svg width="{:g}" height="{}"><path d="{}"/><circle cx="{:g}" cy="{}" r="4"/></svg>)",
      width, kRowHeight, path, x(row.lane), kMiddle);
}

Html text_of(const Node& node) {
  std::string type =
      node.is(Op::Output) ? "" : to_string(Type{node.type().dtype, node.type().shape});
  std::string note = is_reported(node) && !is_int8(node) ? float_reason(node) : "";
  if (const auto& q = node.type().quantization)
    note = node.type().is_per_token()
               ? "a scale for each token"
               : sformat("scale {:.3g}, zero point {}", q->scale(), q->zero_point);
  const std::string modules =
      node.is(Op::Input) ? node.get(&attrs::Input::name) : join(node.source().modules, " + ");
  return Html(R"(<b>{}</b><span title="{} {}">{}</span><i>{}</i><i>{}</i>)", op_name(node), modules,
              node.source().line, modules, type, note);
}

}  // namespace

Html graph_view(const ir::Graph& int8) {
  constexpr size_t kOpenUpTo = 60;
  const std::vector<Row> rows = lay_out(int8);
  const auto lanes = static_cast<double>(std::ranges::max(rows, {}, &Row::lane).lane);
  const double pitch = std::min(12.0, 120 / std::max(lanes, 1.0));
  const auto cell = [](const Row& row) {
    return Html(R"(<u class="{}" title="{}"></u>)", kind_of(*row.node), op_name(*row.node));
  };
  const auto line = [&](const Row& row) {
    return Html(R"(<div class="node {}">{}{}</div>)"
                "\n",
                kind_of(*row.node), lanes_of(row, pitch, 16 + pitch * lanes), text_of(*row.node));
  };

  Html blocks;
  for (llvm::ArrayRef<Row> rest = rows; !rest.empty();) {
    const auto block =
        rest.take_while([&](const Row& row) { return row.block == rest.front().block; });
    const bool is_open = rows.size() <= kOpenUpTo || block.begin() < rows.data() + kOpenUpTo / 4;
    blocks +=
        Html("<details{}><summary><span>{}</span>{}</summary>{}</details>\n",
             is_open ? " open" : "", block.front().block.empty() ? "inputs" : block.front().block,
             each(block, cell), each(block, line));
    rest = rest.drop_front(block.size());
  }
  return blocks;
}

}  // namespace qatc::report
