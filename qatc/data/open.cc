// Tells the forms of data apart.
#include "qatc/data/dataset.h"
#include "qatc/data/image_codec.h"

namespace qatc::data {
namespace {

Columns read_folder(const Path& folder, Split split) {
  if (const auto images = find_idx_images(folder, split))
    return read_idx_images(*images, Bytes::of_file(*images));
  if (auto cifar = read_cifar(folder, std::nullopt, split)) return std::move(*cifar);
  return read_image_folder(folder);
}

Columns read_one_file(const Path& path, Split split) {
  const Bytes bytes = Bytes::of_file(path);
  if (bytes.size() == 0) fail("it is empty; copy or save it again");
  if (bytes.starts_with("\x93NUMPY")) return {read_npy("input0", bytes)};
  if (auto cifar = read_cifar(path, bytes, split)) return std::move(*cifar);
  if (bytes.starts_with("PK")) return is_npz(path) ? read_npz(path) : read_saved_tensors(path);
  if (is_idx(bytes)) return read_idx_images(path, bytes);
  if (is_image_data(bytes.text(0, std::min<int64_t>(bytes.size(), 4))))
    return read_image_files({path});
  if (bytes.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer; run `git lfs pull`");
  fail(
      "it is no data that qatc reads. Give .npy, .npz, tensors from torch.save, IDX, CIFAR, or a "
      "folder of JPEG or PNG files");
}

}  // namespace

Dataset Dataset::open(const Path& path, Consumer model, const Preprocess& preprocess, Split split) {
  const bool is_folder = std::filesystem::is_directory(path);
  if (!is_folder) require_readable(path);
  const Columns columns = at_place(path.string(), [&] {
    return is_folder ? read_folder(path, split) : read_one_file(path, split);
  });
  return {path.string(), columns, std::move(model), preprocess};
}

}  // namespace qatc::data
