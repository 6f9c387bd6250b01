#pragma once

#include <cstdint>

namespace qatc::runtime {

/// Dense rows that lie evenly apart.
template <class T>
struct Rows {
  T* first = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return first + row * stride; }
};

}  // namespace qatc::runtime
