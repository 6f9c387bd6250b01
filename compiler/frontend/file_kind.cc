#include "compiler/frontend/file_kind.h"

#include "runtime/format/program.h"

namespace qatc::frontend {

bool is_qatc_file(const Path& path) {
  return as_text(read_file(path, 4)) == runtime::kMagic || path.extension() == ".qatc";
}

void require_zip_archive(const Path& path) {
  const Tensor bytes = read_file(path, 64);
  const std::string_view head = as_text(bytes);
  const std::string name = path.string();
  if (head.empty()) fail("{} is empty; copy or save it again", name);
  if (head.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", name);
  }
  if (head.starts_with("PK")) return;
  if (head.starts_with(runtime::kMagic))
    fail("{} is already quantized; give the float .pt file", name);
  const char* kind = "no PyTorch file";
  if (head.starts_with("\x80")) kind = "a pickle, as torch.save wrote before PyTorch 1.6";
  if (head.size() > 9 && head.substr(8, 2) == "{\"")
    kind = "a safetensors file: weights without a graph";
  if (head.starts_with("\x08") && path.extension() == ".onnx") kind = "an ONNX file";
  fail("{} is {}. {}", name, kind, kHowToExport);
}

}  // namespace qatc::frontend
