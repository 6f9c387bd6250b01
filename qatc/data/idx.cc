// IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian extents, and the elements.
#include <map>

#include "qatc/data/formats.h"

namespace qatc::data {
namespace {

namespace fs = std::filesystem;

std::optional<Element> element_of(char code) {
  static const std::map<char, Element> elements = {{0x08, {'u', 1}},       {0x09, {'i', 1}},
                                                   {0x0B, {'i', 2, true}}, {0x0C, {'i', 4, true}},
                                                   {0x0D, {'f', 4, true}}, {0x0E, {'f', 8, true}}};
  const auto found = elements.find(code);
  return found == elements.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Path> first_existing(const Path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (const Path& path : {folder / name, folder / (name + ".gz")}) {
      if (fs::is_regular_file(path)) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_idx(const Bytes& bytes) {
  if (bytes.size() < 8) return false;
  const std::string head = bytes.text(0, 4);
  return head[0] == 0 && head[1] == 0 && element_of(head[2]) && head[3] >= 1 && head[3] <= 4;
}

Column read_idx(const Bytes& bytes) {
  const auto element = is_idx(bytes) ? element_of(bytes.text(2, 1)[0]) : std::nullopt;
  if (!element) fail("it is no IDX file");
  Shape shape(static_cast<uint8_t>(bytes.text(3, 1)[0]));
  int64_t offset = 4;
  for (int64_t& extent : shape) {
    extent = static_cast<int64_t>(to_integer(bytes.text(offset, 4), /*big_endian=*/true));
    offset += 4;
  }
  const bool is_image = shape.size() == 3 && element->kind == 'u';
  if (is_image) shape.insert(shape.begin() + 1, 1);
  Column column =
      array_column("input0", bytes.slice(offset, bytes.size() - offset), *element, shape);
  column.is_image = is_image;
  return column;
}

Columns read_idx_images(const Path& path, const Bytes& bytes) {
  Columns columns = {read_idx(bytes)};
  std::string name = path.extension() == ".gz" ? path.stem() : path.filename();
  const size_t word = name.rfind("images");
  if (word == std::string::npos) return columns;
  name.replace(word, 6, "labels");
  if (const size_t rank = name.rfind("idx3"); rank != std::string::npos) name[rank + 3] = '1';
  if (const auto labels = first_existing(path.parent_path(), {name})) {
    columns.push_back(
        at_place(labels->filename().string(), [&] { return read_idx(Bytes::of_file(*labels)); }));
    columns.back().name = kLabels;
  }
  return columns;
}

std::optional<Path> find_idx_images(const Path& folder, Split split) {
  const std::string stem = split == Split::Train ? "train-images" : "t10k-images";
  return first_existing(
      folder, {stem + "-idx3-ubyte", stem + ".idx3-ubyte", "raw/" + stem + "-idx3-ubyte"});
}

}  // namespace qatc::data
