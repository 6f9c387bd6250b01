#include "qatc/data/npz_writer.h"

#include <zip.h>

#include <array>
#include <list>

namespace qatc::data {
namespace {

std::string npy_header(DType dtype, const Shape& shape) {
  constexpr std::array<std::string_view, 9> kTypes = {"<f4", "<f8", "|u1", "|i1", "<i4",
                                                      "<i8", "|b1", "<c8", "<i8"};
  std::string text =
      sformat("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
              kTypes.at(static_cast<size_t>(dtype)),
              join(shape, " ", [](int64_t extent) { return sformat("{},", extent); }));
  text.resize(round_up(std::ssize(text) + 11, 64) - 11, ' ');
  const size_t length = text.size() + 1;
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(length) +
         static_cast<char>(length >> 8) + text + '\n';
}

/// A header and then the data, as a source for libzip.
struct Entry {
  std::string header;
  Bytes data;
  int64_t position = 0;

  zip_int64_t read(std::span<char> out) {
    const int64_t at = position - std::ssize(header);
    const auto part = out.first(std::min(std::ssize(out), at < 0 ? -at : data.size() - at));
    if (at < 0) {
      header.copy(part.data(), part.size(), position);
    } else {
      data.read(at, part);
    }
    position += std::ssize(part);
    return std::ssize(part);
  }

  static zip_int64_t serve(void* self, void* buffer, zip_uint64_t length,
                           zip_source_cmd_t command) try {
    auto& entry = *static_cast<Entry*>(self);
    switch (command) {
      case ZIP_SOURCE_OPEN:
        return entry.position = 0;
      case ZIP_SOURCE_READ:
        return entry.read({static_cast<char*>(buffer), length});
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(buffer);
        stat->size = entry.header.size() + entry.data.size();
        stat->valid |= ZIP_STAT_SIZE;
        return sizeof *stat;
      }
      case ZIP_SOURCE_ERROR:
        std::ranges::copy(std::array{ZIP_ER_READ, 0}, static_cast<int*>(buffer));
        return 2 * sizeof(int);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      default:
        return 0;
    }
  } catch (const Error&) {
    return -1;
  }
};

}  // namespace

void NpzWriter::append(const std::string& name, const Tensor& rows) {
  const Shape shape = rows.shape().empty() ? Shape{1} : rows.shape();
  auto array = std::ranges::find(arrays_, name, &Array::name);
  if (array == arrays_.end()) {
    array = arrays_.insert(array, {name, rows.dtype(), shape, {}});
  } else if (std::ranges::equal(std::span(shape).subspan(1), std::span(array->shape).subspan(1))) {
    array->shape[0] += shape[0];
  } else {
    fail(
        "{} is {} for one batch and {} for another, which one array cannot hold; give the samples "
        "one size",
        name, to_string(array->shape), to_string(shape));
  }
  array->data.append(as_text(rows));
}

void NpzWriter::save(const Path& path) const {
  write_atomically(path, [&](const Path& draft) {
    std::list<Entry> entries;
    std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
        zip_open(draft.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
    if (!archive) fail("cannot write {}", path.string());
    const auto require = [&](bool done) {
      if (!done) fail("cannot write {}: {}", path.string(), zip_strerror(archive.get()));
    };
    for (const Array& array : arrays_) {
      Entry& entry = entries.emplace_back(npy_header(array.dtype, array.shape), array.data.bytes());
      const zip_int64_t index =
          zip_file_add(archive.get(), (array.name + ".npy").c_str(),
                       zip_source_function(archive.get(), Entry::serve, &entry), ZIP_FL_ENC_UTF_8);
      require(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    }
    require(zip_close(archive.get()) == 0);
    std::ignore = archive.release();  // zip_close has freed it.
  });
}

}  // namespace qatc::data
