#pragma once

#undef CHECK  // c10 has one too.

#include <catch2/catch_test_macros.hpp>
#include <string>

#include "runtime/base/tensor.h"

namespace qatc::test {

/// The message of the Error that `action` throws.
template <class Thrown = Error, class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace qatc::test

#define CHECK_CONTAINS(text, part)                \
  do {                                            \
    const std::string& whole = (text);            \
    INFO(whole);                                  \
    CHECK(whole.find(part) != std::string::npos); \
  } while (false)

#define CHECK_ERROR(expression, part) \
  CHECK_CONTAINS(::qatc::test::error_of([&] { static_cast<void>(expression); }), part)

template <>
struct Catch::StringMaker<qatc::Tensor> {
  static std::string convert(const qatc::Tensor& tensor) {
    return qatc::with_element_type(tensor.dtype(), [&]<class T>(T) {
      const auto start = tensor.values<T>().first(std::min<int64_t>(tensor.size(), 24));
      return qatc::sformat("{} {}", qatc::to_string(tensor.shape()), qatc::join(start, " "));
    });
  }
};
