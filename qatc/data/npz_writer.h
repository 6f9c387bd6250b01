#pragma once

#include "qatc/data/bytes.h"

namespace qatc::data {

/// Writes an .npz file without holding its arrays in memory.
class NpzWriter {
 public:
  void add(const std::string& name, const Tensor& array);
  void add(const std::string& name, const std::string& text);
  void add(const std::string& name, const std::vector<std::string>& texts);

  /// Adds `rows` to the end of the array `name`, along its first axis.
  void append(const std::string& name, const Tensor& rows);

  void save(const Path& path) const;

 private:
  struct Array {
    std::string name;
    std::string type;  // As NumPy describes it.
    Shape shape;
    std::vector<Bytes> parts;
  };

  Bytes store(std::span<const char> data);

  Spill spill_;
  std::vector<Array> arrays_;
};

}  // namespace qatc::data
