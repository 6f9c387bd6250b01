// An exported graph holds only at the sizes that torch.export assumed: it has baked in the static
// ones, and taken one way at each branch on a dynamic one. The archive lists those assumptions.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace qatc::frontend {

/// All of them: static sizes, sizes that are tied to each other, their ranges, and the guards.
struct Guards {
  std::string method;  ///< A TorchScript `forward` that takes the tensors, and asserts each.
  std::map<size_t, std::string>
      conditions;  ///< Each assertion as the user would write it, by its line in `method`, from 0.
};

Guards guards_of(const nlohmann::json& program);

/// The first extent of the first input, if it is static.
std::optional<int64_t> fixed_batch(const nlohmann::json& program);

/// How many of the program's tensors, at the end, were given to the export by keyword.
size_t keyword_inputs(const nlohmann::json& program);

}  // namespace qatc::frontend
