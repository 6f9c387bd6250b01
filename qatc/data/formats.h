// One reader for each way of storing data. Each gives the arrays that it finds, under their names.
#pragma once

#include "qatc/data/column.h"

namespace qatc::data {

/// Which part is meant, where one path holds a whole data set.
enum class Split : uint8_t { Train, Test };

constexpr std::string_view kLabels = "labels";

Column read_npy(std::string name, const Bytes& bytes);
Columns read_npz(const Path& path);

/// Whether a zip archive is NumPy's, and not PyTorch's.
bool is_npz(const Path& path);

/// What `torch.save` wrote: a tensor, a dict or tuple of them, or a list of such batches.
Columns read_saved_tensors(const Path& path);

bool is_idx(const Bytes& bytes);
Column read_idx(const Bytes& bytes);

/// MNIST-style images, with the labels of the file beside them if there is one.
Columns read_idx_images(const Path& path, const Bytes& bytes);

/// The images file of a split in a folder of MNIST-style files.
std::optional<Path> find_idx_images(const Path& folder, Split split);

/// CIFAR-10 or CIFAR-100, in the Python or the binary version: the archive, its folder, or one file
/// of that. Nothing if `path` is none of these.
std::optional<Columns> read_cifar(const Path& path, const std::optional<Bytes>& bytes, Split split);

/// JPEG and PNG files: loose, in a subfolder for each class, or in `images` beside `masks`.
Columns read_image_folder(const Path& folder);
Columns read_image_files(std::vector<Path> files);

}  // namespace qatc::data
