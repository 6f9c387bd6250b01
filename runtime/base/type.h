#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/tensor.h"

namespace qatc {

/// How integers stand for real numbers: real = scale * (q - zero_point).
struct Quantization {
  /// One for the tensor, or one for each index of the first axis. With none, each token (a row
  /// along the last axis) has its own scale and zero point, which are found when the model runs.
  std::vector<float> scales;
  int32_t zero_point = 0;
  int32_t bits = 8;

  float scale(int64_t channel = 0) const { return scales[scales.size() == 1 ? 0 : channel]; }
  bool operator==(const Quantization&) const = default;
};

/// The type of a value in a graph or a program.
struct Type {
  DType dtype = DType::F32;
  Shape shape;
  std::optional<Quantization> quantization;

  int64_t rank() const { return std::ssize(shape); }
  bool is_float() const { return dtype == DType::F32; }
  bool is_per_token() const { return quantization && quantization->scales.empty(); }
  /// With one scale, which the compiler chose.
  bool is_quantized_activation() const {
    return quantization && dtype == DType::U8 && !is_per_token();
  }

  /// The quantization of a type that must have fixed scales.
  const Quantization& quant() const;

  /// Whether a tensor of this type can have these extents.
  bool admits(const Shape& extents) const;

  /// Throws Error unless the shape and the quantization make sense for the dtype.
  void validate() const;

  bool operator==(const Type&) const = default;
};

/// "uint8[?,64,?,?]<scale=0.02, zero_point=0, bits=8>"
std::string to_string(const Type& type);

/// A clamp that an op applies to its own result. The numbers are stored in .qatc files.
enum class Activation : uint8_t { None, Relu, Relu6 };

/// Where in the user's model a value comes from.
struct Source {
  std::vector<std::string> modules;  ///< Paths like "layer1.0.conv1"; several after fusion.
  std::string line;                  ///< "resnet.py:92"

  std::string module() const { return modules.empty() ? "" : modules.front(); }
  /// Adds the modules of a node that is fused into this one.
  void absorb(const Source& other);
  bool operator==(const Source&) const = default;
};

/// "layer1.0.conv1 (conv2d, resnet.py:92)", or as much of it as is known.
std::string describe(const Source& source, std::string_view op);

}  // namespace qatc
