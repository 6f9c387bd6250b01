#pragma once

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iterator>

/// The tensor that Python's torch.save wrote to `path`.
inline at::Tensor load_tensor(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator(file), {})).toTensor();
}
