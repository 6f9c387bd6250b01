// A matrix product whose left side is rows that lie evenly apart, and whose result is float.
#pragma once

#include "runtime/kernels/job.h"

namespace qatc::runtime {

struct RowProduct {
  Product product;  ///< Of bytes, which are tokens, or of Shorts.
  const std::byte* rows;
  int64_t count, row_bytes;
  Range used;  ///< The words of each row, and of the weights, that count.
  int64_t words;
  const std::byte* weights;  ///< As in GemmArgs, and so is `panel`.
  Destination out;
  std::byte* panel = nullptr;
};

void multiply_rows(const RowProduct& product, const Kernels& kernels);

}  // namespace qatc::runtime
