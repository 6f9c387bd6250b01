#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {
namespace {

/// A part's place in the result must be known before the shapes are.
bool has_known_channels(const Type& type) {
  return type.is_quantized_activation() && type.rank() == 4 && type.shape[1] != kDynamic;
}

bool takes_output_stride(const Draft& draft, int32_t value) {
  if (!draft.is_private(value)) return false;
  const Instruction& head = draft.program()[draft.chain_of(value)->head()];
  return (head.op == Op::Conv2d && draft.takes_post_op(value)) ||
         (head.op == Op::UpsampleBilinear2d && head.quantized);
}

}  // namespace

bool concatenate_in_place(Draft& draft) {
  const Program& program = draft.program();
  bool changed = false;
  for (const int32_t index : draft.lone(Op::Cat, 1)) {
    const Instruction& cat = program[index];
    const auto is_known = [&](int32_t value) {
      return value != kNoOperand && has_known_channels(program[value].type);
    };
    if (!is_known(index) || !std::ranges::all_of(cat.operands, is_known) ||
        cat.attributes.get(&attrs::Axis::axis) != 1) {
      continue;
    }
    for (int64_t channel = 0; const int32_t part : cat.operands) {
      if (takes_output_stride(draft, part)) {
        draft.write_into(part, {index, channel});
        changed = true;
      }
      channel += program[part].type.shape[1];
    }
  }
  return changed;
}

}  // namespace qatc::runtime
