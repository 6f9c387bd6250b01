#include "runtime/base/error.h"

namespace qatc::detail {

std::string vformat(std::string_view pattern, std::format_args args) {
  return std::vformat(pattern, args);
}

void assertion_failed(const char* condition, const char* file, int line) {
  throw std::logic_error(sformat("{}:{}: `{}` does not hold", file, line, condition));
}

}  // namespace qatc::detail
