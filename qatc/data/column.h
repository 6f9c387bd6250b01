#pragma once

#include <map>
#include <optional>

#include "qatc/data/bytes.h"

namespace qatc::data {

/// One array of a data set, read an entry of its first axis at a time.
struct Column {
  std::string name;
  int64_t size = 0;  ///< -1 if it is unreadable; `read` then says why.
  std::function<Tensor(int64_t index)> read;
  bool is_image = false;  ///< Its samples are uint8 [channels, height, width] pixels from 0 to 255.
  /// For labels that come from subfolders: the name of each, and its label.
  std::map<std::string, int64_t> folders;
  /// The shapes of the arrays that it was read from: one, or one for each saved batch. Their first
  /// axes follow each other, and a lone number counts as one entry. None for pictures.
  std::vector<Shape> arrays;
  bool is_named = true;  ///< If not, its name is just its position in a tuple.

  /// The entries of one of those arrays.
  std::vector<int64_t> entries_of(size_t array) const;
};

using Columns = std::vector<Column>;

/// How a file stores one number.
struct Element {
  char kind;  ///< As in NumPy: 'f', 'i', 'u' or 'b'.
  int64_t size;
  bool big_endian = false;
};

/// An array whose entries along the first axis are `stride` bytes apart (0: without a gap). Floats
/// are read as float32, uint8 and bool as they are, and all other integers as int64.
Column array_column(std::string name, const Bytes& bytes, Element element, const Shape& shape,
                    int64_t stride = 0);

Column tensor_column(std::string name, const Tensor& tensor);

/// One column after the other, under the name of the first.
Column concatenate(Columns parts);

}  // namespace qatc::data
