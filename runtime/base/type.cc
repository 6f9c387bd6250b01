#include "runtime/base/type.h"

#include <cmath>

namespace qatc {

const Quantization& Type::quant() const {
  if (!quantization || is_per_token())
    fail("expected a quantized value with fixed scales, not {}", to_string(*this));
  return *quantization;
}

bool Type::admits(const Shape& extents) const {
  return std::ranges::equal(shape, extents, [](int64_t declared, int64_t actual) {
    return declared == kDynamic || declared == actual;
  });
}

void Type::validate() const {
  if (std::ranges::any_of(shape, [](int64_t n) { return n < kDynamic || n > kMaxElements; })) {
    fail("the shape {} has an impossible extent", to_string(shape));
  }
  if (rank() > kMaxRank) fail("it has {} axes, and a tensor may have {}", rank(), kMaxRank);
  if (!quantization) return;
  const auto& [scales, zero_point, bits] = *quantization;
  if (dtype != DType::U8 && dtype != DType::I8 && dtype != DType::I32) {
    fail("{} cannot be quantized", name_of(dtype));
  }
  const bool per_channel = dtype != DType::U8 && !shape.empty() && std::ssize(scales) == shape[0];
  const bool per_token = dtype == DType::U8 && rank() > 1 && zero_point == 0;
  if (scales.empty() ? !per_token : scales.size() != 1 && !per_channel) {
    fail("{} scales do not fit {}{}", scales.size(), name_of(dtype), to_string(shape));
  }
  for (const float scale : scales) {
    if (!std::isnormal(scale) || scale < 0) fail("the scale {} is not a positive number", scale);
  }
  if (dtype == DType::I32 ? bits != 32 : (bits < 2 || bits > 8)) {
    fail("{} cannot have {} bits", name_of(dtype), bits);
  }
  if (zero_point < 0 || zero_point > (dtype == DType::U8 ? (1 << bits) - 1 : 0)) {
    fail("the zero point {} does not fit {} bits of {}", zero_point, bits, name_of(dtype));
  }
}

std::string to_string(const Type& type) {
  if (type.dtype == DType::Size) return "size";
  std::string text = sformat("{}{}", name_of(type.dtype), to_string(type.shape));
  if (const auto& q = type.quantization) {
    if (type.is_per_token()) return text + sformat("<scale=per_token, bits={}>", q->bits);
    const std::string scales = join(q->scales, ", ");
    text += sformat("<scale={}, zero_point={}, bits={}>",
                    q->scales.size() == 1 ? scales : "[" + scales + "]", q->zero_point, q->bits);
  }
  return text;
}

void Source::absorb(const Source& other) {
  for (const std::string& path : other.modules) {
    if (std::ranges::find(modules, path) == modules.end()) modules.push_back(path);
  }
}

std::string describe(const Source& source, std::string_view op) {
  const std::string what =
      source.line.empty() ? std::string(op) : sformat("{}, {}", op, source.line);
  return source.module().empty() ? what : sformat("{} ({})", source.module(), what);
}

}  // namespace qatc
