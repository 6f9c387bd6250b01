#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "runtime/base/tensor.h"

namespace qatc {

using Path = std::filesystem::path;

/// Throws Error, with the reason, unless `path` is a file that can be read.
void require_readable(const Path& path);

/// The bytes of a file as a uint8 tensor: all of them, or the first `most`.
Tensor read_file(const Path& path, int64_t most = kMaxElements);

inline std::string_view as_text(const Tensor& bytes) {
  return {as<char>(bytes.data()), static_cast<size_t>(bytes.bytes())};
}

/// Throws Error unless a file can be made at `path`. Long jobs ask before they start.
void require_writable(const Path& path);

/// Has `write` fill a file beside `path`, then renames that into place. Whatever goes wrong, an
/// earlier file at `path` stays as it was.
void write_atomically(const Path& path, const std::function<void(const Path&)>& write);
void write_file(const Path& path, std::string_view bytes);

}  // namespace qatc
