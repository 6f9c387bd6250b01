#pragma once

#include "qatc/data/bytes.h"

namespace qatc::data {

/// Writes an .npz file whose arrays grow along their first axis, without holding them in memory.
class NpzWriter {
 public:
  /// Adds `rows` to the end of the array `name`.
  void append(const std::string& name, const Tensor& rows);

  void save(const Path& path) const;

 private:
  struct Array {
    std::string name;
    DType dtype;
    Shape shape;
    Spill data;
  };

  std::vector<Array> arrays_;
};

}  // namespace qatc::data
