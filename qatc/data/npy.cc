#include <llvm/ADT/StringExtras.h>

#include <cstring>

#include "qatc/data/formats.h"

namespace qatc::data {
namespace {

using llvm::StringRef;

struct Header {
  Element element;
  bool fortran_order;
  Shape shape;
};

/// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (5, 3), }
Header parse_header(StringRef text) {
  const auto after = [&](StringRef key) {
    const StringRef rest = text.split(key).second.split(':').second.ltrim();
    if (rest.empty()) fail("its header has no '{}'", key.str());
    return rest;
  };
  const StringRef type =
      after("descr").drop_front().take_until([](char c) { return c == '\'' || c == '"'; });
  int64_t size = 0;
  if (type.size() < 3 || type.drop_front(2).getAsInteger(10, size) || size < 1 || size > 16) {
    fail("it holds Python objects, records or text, not numbers; save it as float32");
  }
  Header header{{type[1], size, type[0] == '>'}, after("fortran_order").starts_with("True")};
  for (StringRef extent : llvm::split(after("shape").drop_front().split(')').first, ',')) {
    extent = extent.trim().rtrim('L');
    if (!extent.empty() && extent.getAsInteger(10, header.shape.emplace_back()))
      fail("its header is damaged");
  }
  if (header.shape.size() > 16) fail("it has more than 16 axes");
  return header;
}

/// Rewrites a column-major array as a row-major one, some samples at a time.
Bytes to_row_major(const Bytes& bytes, const Header& header) {
  const auto& [element, fortran_order, shape] = header;
  const int64_t samples = shape[0];
  const int64_t inner = element_count(shape) / samples;
  const int64_t size = element.size;
  const int64_t run = std::max<int64_t>((32 << 20) / (inner * size), 1);
  Spill spill;
  for (int64_t first = 0; first < samples; first += run) {
    const int64_t count = std::min(run, samples - first);
    std::string rows(count * inner * size, '\0');
    for (int64_t stored = 0; stored < inner; ++stored) {
      int64_t at = 0;
      for (int64_t rest = stored; const int64_t extent : std::span(shape).subspan(1)) {
        at = at * extent + rest % extent;
        rest /= extent;
      }
      const std::string values = bytes.text((stored * samples + first) * size, count * size);
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&rows[(i * inner + at) * size], &values[i * size], size);
    }
    spill.append(rows);
  }
  return spill.bytes();
}

}  // namespace

Column read_npy(std::string name, const Bytes& bytes) {
  if (!bytes.starts_with("\x93NUMPY")) fail("it is no NumPy array");
  const int64_t length_bytes = bytes.text(6, 1)[0] == 1 ? 2 : 4;
  const auto length = static_cast<int64_t>(to_integer(bytes.text(8, length_bytes)));
  if (length > (1 << 16)) fail("its header is damaged");
  const Header header = parse_header(bytes.text(8 + length_bytes, length));
  const int64_t count = element_count(header.shape);
  const Bytes data = bytes.slice(8 + length_bytes + length, count * header.element.size);
  const bool reordered = header.fortran_order && header.shape.size() > 1 && count > 0;
  return array_column(std::move(name), reordered ? to_row_major(data, header) : data,
                      header.element, header.shape);
}

}  // namespace qatc::data
