#pragma once

#include "runtime/format/program.h"

namespace qatc::runtime {

/// Instructions that run as one kernel. The first does the work, and each of the others is a
/// post-op on the value of the one before it, which has no other user.
struct Chain {
  /// The result is some channels of a concatenation's, and is written there, on that scale.
  struct Part {
    int32_t whole;
    int64_t first_channel;
  };

  std::vector<int32_t> instructions;
  std::optional<Part> part;
  /// The one reader of the result may compute it itself, a few rows at a time.
  bool may_be_absorbed = false;
  /// A later chain that reads the result beside other users. This kernel computes that too, and
  /// stores its value behind its own.
  std::vector<int32_t> appendix;
  bool is_appendix = false;

  int32_t head() const { return instructions.front(); }
  int32_t result() const { return instructions.back(); }
};

}  // namespace qatc::runtime
