// The shape that each row of the op table gives its result.
#pragma once

#include "compiler/ir/graph.h"

namespace qatc::ir::shape_rules {

Shape declared(const NodeSpec& node);
Shape scalar(const NodeSpec& node);
Shape same(const NodeSpec& node);
Shape along_axis(const NodeSpec& node);
Shape per_channel(const NodeSpec& node);
Shape convolved(const NodeSpec& node);
Shape projected(const NodeSpec& node);
Shape multiplied(const NodeSpec& node);
Shape embedded(const NodeSpec& node);
Shape summed(const NodeSpec& node);
Shape broadcast(const NodeSpec& node);
Shape reduced(const NodeSpec& node);
Shape pooled(const NodeSpec& node);
Shape adapted(const NodeSpec& node);
Shape joined(const NodeSpec& node);
Shape flattened(const NodeSpec& node);
Shape sized(const NodeSpec& node);
Shape permuted(const NodeSpec& node);
Shape sliced(const NodeSpec& node);
Shape padded(const NodeSpec& node);
Shape unfolded(const NodeSpec& node);
Shape indexed(const NodeSpec& node);
Shape counted(const NodeSpec& node);
Shape resized(const NodeSpec& node);
Shape measured(const NodeSpec& node);

}  // namespace qatc::ir::shape_rules
