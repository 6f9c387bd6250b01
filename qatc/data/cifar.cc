#include <llvm/ADT/StringRef.h>

#include "qatc/data/formats.h"
#include "qatc/data/pickle.h"

namespace qatc::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kImageBytes = int64_t{3} * 32 * 32;

/// Files by name, so in the order of their batches.
using Files = std::map<std::string, Bytes>;

std::optional<Split> split_of(llvm::StringRef name) {
  name.consume_back(".bin");
  if (name == "test" || name == "test_batch") return Split::Test;
  if (name == "train" || (name.starts_with("data_batch_") && name.size() == 12))
    return Split::Train;
  return std::nullopt;
}

Column images(const Bytes& bytes, int64_t count, int64_t stride) {
  Column column = array_column("input0", bytes, {'u', 1}, {count, 3, 32, 32}, stride);
  column.is_image = true;
  return column;
}

/// Records of one label (CIFAR-10) or a coarse and a fine one (CIFAR-100), and then an image.
Columns read_binary(const std::string& name, const Bytes& bytes) {
  const int64_t labels = name.find("batch") == std::string::npos ? 2 : 1;
  const int64_t record = labels + kImageBytes;
  if (bytes.size() == 0 || bytes.size() % record != 0)
    fail("it is truncated, or no CIFAR file; download it again");
  const int64_t count = bytes.size() / record;
  const auto from = [&](int64_t offset) { return bytes.slice(offset, bytes.size() - offset); };
  return {images(from(labels), count, record),
          array_column(std::string(kLabels), from(labels - 1), {'u', 1}, {count}, record)};
}

Columns read_pickled(const Bytes& bytes) {
  auto [integers, pixels] = scan_pickle(bytes);
  const std::vector<int64_t>& labels =
      integers[integers.contains("fine_labels") ? "fine_labels" : "labels"];
  const int64_t count = std::ssize(labels);
  if (count == 0 || !pixels || pixels->size() != count * kImageBytes) {
    fail("it is a pickle of something else than a CIFAR batch; save the data with numpy.savez");
  }
  return {images(*pixels, count, 0),
          tensor_column(std::string(kLabels), Tensor::of({count}, labels))};
}

Files tar_members(const Bytes& tar, Split split) {
  Files files;
  for (int64_t at = 0; at + 512 <= tar.size();) {
    const std::string header = tar.text(at, 512);
    int64_t size = 0;
    if (llvm::StringRef(header).substr(124, 12).trim({" \0", 2}).getAsInteger(8, size)) break;
    const std::string name =
        Path(header.substr(0, std::min<size_t>(header.find('\0'), 100))).filename();
    const Bytes member = tar.slice(at + 512, size);
    if (size > 0 && split_of(name) == split) files.emplace(name, member);
    at += 512 + round_up(size, 512);
  }
  return files;
}

Files folder_members(const Path& folder, Split split) {
  Files files;
  for (const char* inner : {".", "cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python",
                            "cifar-100-binary"}) {
    if (!fs::is_directory(folder / inner)) continue;
    const size_t before = files.size();
    for (const auto& entry : fs::directory_iterator(folder / inner)) {
      const std::string name = entry.path().filename();
      if (!entry.is_regular_file() || split_of(name) != split) continue;
      if (before > 0) fail("it holds more than one CIFAR data set; name the folder of one");
      files.emplace(name, Bytes::of_file(entry.path()));
    }
  }
  return files;
}

}  // namespace

std::optional<Columns> read_cifar(const Path& path, const std::optional<Bytes>& bytes,
                                  Split split) {
  Files files;
  if (!bytes) {
    files = folder_members(path, split);
  } else if (bytes->size() >= 512 && bytes->text(257, 5) == "ustar") {
    files = tar_members(*bytes, split);
  } else if (split_of(path.filename().string())) {
    files.emplace(path.filename(), *bytes);
  }
  if (files.empty()) return std::nullopt;
  Columns pixels;
  Columns labels;
  for (const auto& [name, file] : files) {
    const Columns batch = at_place(name, [&] {
      return name.ends_with(".bin") ? read_binary(name, file) : read_pickled(file);
    });
    pixels.push_back(batch[0]);
    labels.push_back(batch[1]);
  }
  return Columns{concatenate(pixels), concatenate(labels)};
}

}  // namespace qatc::data
