#pragma once

#include "qatc/data/bytes.h"

namespace qatc::data {

/// Writes an .npz file without holding its arrays in memory.
class NpzWriter {
 public:
  void add(const std::string& name, const Tensor& array);
  void add(const std::string& name, const std::string& text);
  void add(const std::string& name, const std::vector<std::string>& texts);

  /// Adds `rows` to the end of the array `name`, along an axis that is the same each time.
  void append(const std::string& name, const Tensor& rows, int64_t axis);

  void save(const Path& path) const;

 private:
  struct Array {
    std::string name;
    std::string type;  // As NumPy describes it.
    Shape shape;
    std::vector<Bytes> parts;
    int64_t axis = 0;  // Along which the parts follow each other.

    std::vector<Bytes> in_order() const;
  };

  Bytes store(std::span<const char> data);

  Spill spill_;
  std::vector<Array> arrays_;
};

}  // namespace qatc::data
