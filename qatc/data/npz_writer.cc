#include "qatc/data/npz_writer.h"

#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ConvertUTF.h>
#include <zip.h>

#include <array>
#include <list>
#include <utility>

namespace qatc::data {
namespace {

std::string type_of(DType dtype) {
  constexpr std::array kTypes = {"<f4", "<f8", "|u1", "|i1", "<i4", "<i8", "|b1", "<c8", "<i8"};
  return kTypes.at(static_cast<size_t>(dtype));
}

/// NumPy's text is UTF-32.
std::wstring widened(const std::string& text) {
  static_assert(sizeof(wchar_t) == 4);
  std::wstring wide;
  if (!llvm::ConvertUTF8toWide(text, wide))
    fail("the name '{}' is not UTF-8, so NumPy cannot hold it; rename it in the model", text);
  return wide;
}

std::string npy_header(std::string_view type, const Shape& shape) {
  std::string text =
      sformat("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type,
              join(shape, " ", [](int64_t extent) { return sformat("{},", extent); }));
  text.resize(round_up(std::ssize(text) + 11, 64) - 11, ' ');
  const size_t length = text.size() + 1;
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(length) +
         static_cast<char>(length >> 8) + text + '\n';
}

/// A header and then the data, as a source for libzip.
struct Entry {
  std::string header;
  std::vector<Bytes> parts;
  size_t part = 0;
  int64_t position = 0;  // In that part; it is negative in the header.

  zip_int64_t read(std::span<char> out) {
    while (part < parts.size() && position == parts[part].size()) {
      ++part;
      position = 0;
    }
    if (part == parts.size()) return 0;
    out = out.first(
        std::min(std::ssize(out), position < 0 ? -position : parts[part].size() - position));
    if (position < 0) {
      header.copy(out.data(), out.size(), std::ssize(header) + position);
    } else {
      parts[part].read(position, out);
    }
    position += std::ssize(out);
    return std::ssize(out);
  }

  static zip_int64_t serve(void* self, void* buffer, zip_uint64_t length,
                           zip_source_cmd_t command) try {
    auto& entry = *static_cast<Entry*>(self);
    switch (command) {
      case ZIP_SOURCE_OPEN:
        entry.part = 0;
        entry.position = -std::ssize(entry.header);
        return 0;
      case ZIP_SOURCE_READ:
        return entry.read({static_cast<char*>(buffer), length});
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(buffer);
        stat->size = entry.header.size();
        for (const Bytes& part : entry.parts) stat->size += part.size();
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

Bytes NpzWriter::store(std::span<const char> data) {
  const int64_t start = spill_.bytes().size();
  spill_.append(data);
  return spill_.bytes().slice(start, std::ssize(data));
}

void NpzWriter::add(const std::string& name, const Tensor& array) {
  arrays_.push_back({name, type_of(array.dtype()), array.shape(), {store(as_text(array))}});
}

void NpzWriter::add(const std::string& name, const std::string& text) {
  add(name, std::vector{text});
  arrays_.back().shape = {};
}

void NpzWriter::add(const std::string& name, const std::vector<std::string>& texts) {
  size_t width = 1;
  for (const std::string& text : texts) width = std::max(width, widened(text).size());
  std::wstring all;
  for (const std::string& text : texts) {
    const size_t end = all.size() + width;
    all.append(widened(text)).resize(end);
  }
  arrays_.push_back(
      {name,
       sformat("<U{}", width),
       {std::ssize(texts)},
       {store({reinterpret_cast<const char*>(all.data()), all.size() * sizeof(wchar_t)})}});
}

void NpzWriter::append(const std::string& name, const Tensor& rows, int64_t axis) {
  Shape shape = rows.shape().empty() ? Shape{1} : rows.shape();
  auto array = std::ranges::find(arrays_, name, &Array::name);
  if (array == arrays_.end()) {
    arrays_.push_back({name, type_of(rows.dtype()), shape, {store(as_text(rows))}, axis});
    return;
  }
  const int64_t added =
      shape.size() == array->shape.size() ? std::exchange(shape[axis], array->shape[axis]) : 0;
  if (shape != array->shape) {
    fail(
        "{} is {} so far and {} for the next batch, which one array cannot hold; give the samples "
        "one size",
        name, to_string(array->shape), to_string(rows.shape()));
  }
  array->shape[axis] += added;
  array->parts.push_back(store(as_text(rows)));
}

/// Each index of the axes before `axis` has a run in every part.
std::vector<Bytes> NpzWriter::Array::in_order() const {
  const int64_t runs = std::max<int64_t>(element_count(std::span(shape).first(axis)), 1);
  std::vector<Bytes> all;
  for (int64_t run = 0; run < runs; ++run) {
    for (const Bytes& part : parts)
      all.push_back(part.slice(run * (part.size() / runs), part.size() / runs));
  }
  return all;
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
      Entry& entry = entries.emplace_back(npy_header(array.type, array.shape), array.in_order());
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
