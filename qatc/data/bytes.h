#pragma once

#include <functional>
#include <memory>
#include <span>

#include "runtime/base/file.h"

namespace qatc::data {

/// A stretch of a file that is read on demand, so that no data set has to fit in memory.
class Bytes {
 public:
  using Reader = std::function<void(int64_t offset, std::span<char> out)>;

  Bytes(Reader reader, int64_t size) : reader_(std::move(reader)), size_(size) {}

  /// A file, unpacked first if it is gzip.
  static Bytes of_file(const Path& path);

  int64_t size() const { return size_; }

  /// Reading past the end is an Error that calls the file truncated.
  void read(int64_t offset, std::span<char> out) const;
  std::string text(int64_t offset, int64_t count) const;
  Bytes slice(int64_t offset, int64_t count) const;

  bool starts_with(std::string_view magic) const {
    return size_ >= std::ssize(magic) && text(0, std::ssize(magic)) == magic;
  }

 private:
  void require(int64_t offset, int64_t count) const;

  Reader reader_;
  int64_t size_;
};

/// A nameless file in the temporary folder, for what has to be unpacked or reordered.
class Spill {
 public:
  Spill();

  void append(std::span<const char> data);
  Bytes bytes() const;

 private:
  std::shared_ptr<FILE> file_;
  int64_t size_ = 0;
};

/// The unsigned integer in `bytes`.
uint64_t to_integer(std::string_view bytes, bool big_endian = false);

}  // namespace qatc::data
