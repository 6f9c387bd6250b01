#pragma once

#include <map>
#include <optional>
#include <vector>

#include "qatc/data/bytes.h"

namespace qatc::data {

/// As much of a pickle as a CIFAR batch needs. It is only scanned: nothing in it is built or
/// called.
struct PickleScan {
  std::map<std::string, std::vector<int64_t>> integers;  ///< By the short string that they follow.
  std::optional<Bytes> longest_string;
};

PickleScan scan_pickle(const Bytes& bytes);

}  // namespace qatc::data
