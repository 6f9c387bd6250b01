// Which dynamic extents are equal for all inputs. A type only says that they are not known.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <map>

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// A number, or a symbol that stands for one. Symbols are numbered in the order of the graph.
struct Extent {
  bool is_symbol;
  int64_t number;

  static Extent fixed(int64_t number) { return {false, number}; }
  auto operator<=>(const Extent&) const = default;
};

struct OperandAxis {
  size_t operand;
  int64_t axis;
};

/// It knows the nodes that the graph had when it was made.
class SymbolicShapes {
 public:
  using Extents = llvm::SmallVector<Extent, 4>;
  using Axes = llvm::SmallVector<OperandAxis, 2>;

  explicit SymbolicShapes(const ir::Graph& graph);

  Extents of(const ir::Node& node) const;

  /// The axes of the operands that run beside an axis of `node`. They are as long, and a position
  /// along it reads only that position along them. The other operands do not vary with it.
  /// Nothing if there are no such axes.
  std::optional<Axes> parallel_axes(const ir::Node& node, int64_t axis) const;

 private:
  Extent fresh() { return {true, symbols_++}; }
  Extent oldest_equal(Extent extent) const;
  Extent value_of(const ir::Node& size) const { return of(size).front(); }

  Extent infer_size(const ir::Node& size);
  Extent infer_extent(const ir::Node& node, int64_t axis);
  std::optional<Extent> leftover_of(const ir::Node& reshape) const;
  void learn_from(const ir::Node& check);
  std::optional<Axes> kept_by_reshape(const ir::Node& reshape, int64_t axis) const;

  llvm::DenseMap<const ir::Node*, Extents> shapes_;  // For a size, its value.
  std::map<std::tuple<SizeFunction, Extent, Extent>, Extent> arithmetic_;
  std::map<Extent, Extent> older_;  // What a `size::check` has shown a symbol to be.
  int64_t symbols_ = 0;
};

}  // namespace qatc::passes
