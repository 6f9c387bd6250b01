#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <unistd.h>

#include <map>
#include <set>

#include "compiler/support/log.h"
#include "compiler/support/names.h"
#include "qatc/data/formats.h"
#include "qatc/data/image_codec.h"

namespace qatc::data {
namespace {

namespace fs = std::filesystem;

bool is_hidden(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX";
}

bool has_extension(const Path& path, std::initializer_list<std::string_view> extensions) {
  return llvm::is_contained(extensions, lower_case(path.extension().string()));
}

/// Lists the files in and below a folder, each once, though links may lead to a folder again.
class Walk {
 public:
  explicit Walk(const Path& root) : root_(fs::canonical(root)) {
    enter(root);
    // Links come last, so that a folder with two names keeps its own.
    while (!links_.empty()) enter(Path(links_.extract(links_.begin()).value()));
  }

  std::set<Path> files;

 private:
  void enter(const Path& folder) {
    const Path real = fs::canonical(folder);
    const bool holds_root = real != root_ && std::ranges::mismatch(real, root_).in1 == real.end();
    if (holds_root || !entered_.insert(real).second) {
      return log_warning(sformat(
          "left out {}: by a link, it leads to images that are counted already", folder.string()));
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_hidden(entry)) continue;
      if (!entry.is_directory()) {
        files.insert(entry);
      } else if (entry.is_symlink()) {
        links_.insert(entry);
      } else {
        enter(entry);
      }
    }
  }

  Path root_;
  std::set<Path> entered_, links_;
};

bool is_other_image(const Path& file) {
  return has_extension(file, {".avif", ".bmp",  ".dcm", ".dng", ".exr",  ".gif", ".hdr",
                              ".heic", ".heif", ".jp2", ".jxl", ".pbm",  ".pfm", ".pgm",
                              ".pnm",  ".ppm",  ".tga", ".tif", ".tiff", ".webp"}) ||
         (access(file.c_str(), R_OK) == 0 && fs::is_regular_file(file) &&
          is_image_data(as_text(read_file(file, 4))));
}

/// The images in and below a folder, sorted.
std::vector<Path> images_in(const Path& folder) {
  std::vector<Path> files;
  std::vector<Path> others;
  for (const Walk walk(folder); const Path& file : walk.files) {
    if (has_extension(file, {".jpg", ".jpeg", ".jpe", ".jfif", ".png"})) {
      files.push_back(file);
    } else if (is_other_image(file)) {
      others.push_back(file);
    }
  }
  if (!others.empty()) {
    log_warning(
        sformat("left out {} images that are neither JPEG nor PNG by their names, such as {}",
                others.size(), others[0].string()));
  }
  return files;
}

Column file_column(std::string name, std::vector<Path> files, Tensor (*read)(const Path&)) {
  const int64_t size = std::ssize(files);
  return {std::move(name), size,
          [read, files = std::move(files)](int64_t i) { return read(files[i]); }, true};
}

Columns images_with_masks(const Path& images, const Path& masks) {
  const std::vector<Path> files = images_in(images);
  std::vector<Path> mask_files;
  for (const Path& file : files) {
    Path mask = masks / file.lexically_relative(images);
    if (!fs::exists(mask.replace_extension(".PNG")) &&
        !fs::exists(mask.replace_extension(".png"))) {
      fail("{} has no mask {}", file.string(), mask.string());
    }
    mask_files.push_back(mask);
  }
  return {file_column("input0", files, read_image),
          file_column(std::string(kLabels), mask_files, read_mask)};
}

/// The label of each subfolder: its name if all are integers, or else its place among them.
std::map<std::string, int64_t> class_labels(const Path& folder) {
  std::map<std::string, int64_t> labels;
  bool numbered = true;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (!entry.is_directory() || is_hidden(entry)) continue;
    const std::string name = entry.path().filename();
    numbered &= !llvm::StringRef(name).getAsInteger(10, labels[name]);
  }
  for (int64_t place = 0; auto& [name, label] : labels) label = numbered ? label : place++;
  return labels;
}

}  // namespace

Columns read_image_files(std::vector<Path> files) {
  return {file_column("input0", std::move(files), read_image)};
}

Columns read_image_folder(const Path& folder) {
  if (fs::is_directory(folder / "images") && fs::is_directory(folder / "masks")) {
    return images_with_masks(folder / "images", folder / "masks");
  }
  const std::vector<Path> files = images_in(folder);
  if (files.empty()) fail("it has no samples: there is no JPEG or PNG file in it");
  const auto classes = class_labels(folder);
  std::vector<int64_t> labels;
  for (const Path& file : files) {
    const auto found = classes.find(*file.lexically_relative(folder).begin());
    if (found != classes.end()) labels.push_back(found->second);
  }
  Columns columns = read_image_files(files);
  if (labels.size() == files.size()) {
    columns.push_back(
        tensor_column(std::string(kLabels), Tensor::of({std::ssize(labels)}, labels)));
    columns.back().folders = classes;
  } else if (!labels.empty()) {
    log_warning(sformat("{} has images both in and outside subfolders, so it has no labels",
                        folder.string()));
  }
  return columns;
}

}  // namespace qatc::data
