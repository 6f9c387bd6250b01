#pragma once

#include <stdexcept>

namespace qatc {

/// Bad input: a file, shape or setting that the caller can mend. The message names the place, the
/// cause and the way out. A broken invariant is a std::logic_error instead.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace qatc
