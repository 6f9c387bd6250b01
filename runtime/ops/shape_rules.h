// The shape that each row of the op table gives its result.
#pragma once

#include "runtime/ops/op.h"

namespace qatc::ops::shape_rules {

Shape declared(const ShapeQuery& use);
Shape scalar(const ShapeQuery& use);
Shape same(const ShapeQuery& use);
Shape along_axis(const ShapeQuery& use);
Shape per_channel(const ShapeQuery& use);
Shape per_last_axis(const ShapeQuery& use);
Shape rotated(const ShapeQuery& use);
Shape convolved(const ShapeQuery& use);
Shape projected(const ShapeQuery& use);
Shape multiplied(const ShapeQuery& use);
Shape attended(const ShapeQuery& use);
Shape embedded(const ShapeQuery& use);
Shape summed(const ShapeQuery& use);
Shape broadcast(const ShapeQuery& use);
Shape reduced(const ShapeQuery& use);
Shape pooled(const ShapeQuery& use);
Shape adapted(const ShapeQuery& use);
Shape joined(const ShapeQuery& use);
Shape flattened(const ShapeQuery& use);
Shape sized(const ShapeQuery& use);
Shape permuted(const ShapeQuery& use);
Shape sliced(const ShapeQuery& use);
Shape padded(const ShapeQuery& use);
Shape unfolded(const ShapeQuery& use);
Shape indexed(const ShapeQuery& use);
Shape recurred(const ShapeQuery& use);
Shape ranked(const ShapeQuery& use);
Shape counted(const ShapeQuery& use);
Shape resized(const ShapeQuery& use);
Shape measured(const ShapeQuery& use);

}  // namespace qatc::ops::shape_rules
