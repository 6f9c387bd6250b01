#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/memory.h"

namespace qatc {

/// Element types; the numbers are stored in .qatc files. `Size` is no tensor's element but the type
/// of a lone integer that follows from the shapes of the inputs.
enum class DType : uint8_t { F32, F64, U8, I8, I32, I64, Bool, C64, Size };

int64_t size_of(DType dtype);
std::string_view name_of(DType dtype);  ///< As NumPy spells it: "float32", "uint8".
std::optional<DType> parse_dtype(std::string_view name);

/// Calls `action` with a zero of the C++ type that holds an element of `dtype`. A complex number,
/// which only LibTorch computes with, is eight opaque bytes.
template <class Action>
decltype(auto) with_element_type(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::F32:
      return action(float{});
    case DType::F64:
      return action(double{});
    case DType::U8:
    case DType::Bool:
      return action(uint8_t{});
    case DType::I8:
      return action(int8_t{});
    case DType::I32:
      return action(int32_t{});
    default:
      return action(int64_t{});
  }
}

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::F32
                           : std::is_same_v<T, double>  ? DType::F64
                           : std::is_same_v<T, uint8_t> ? DType::U8
                           : std::is_same_v<T, int8_t>  ? DType::I8
                           : std::is_same_v<T, int32_t> ? DType::I32
                                                        : DType::I64;

using Shape = std::vector<int64_t>;

/// In a type's shape: an extent that is known only when the model runs.
constexpr int64_t kDynamic = -1;

/// No tensor may have more elements. The limit keeps every index computation inside int64.
constexpr int64_t kMaxElements = int64_t{1} << 36;

constexpr int64_t kMaxRank = 64;

/// The product of `extents`. A negative extent, or a product past kMaxElements, is an Error.
int64_t element_count(std::span<const int64_t> extents);

std::string to_string(const Shape& shape);  ///< "[?,3,224,224]"

/// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, Shape shape);  ///< Zeros.
  Tensor(DType dtype, Shape shape, Buffer data);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, std::move(shape));
    QATC_ASSERT(tensor.size() == std::ssize(values));
    std::ranges::copy(values, tensor.values<T>().begin());
    return tensor;
  }

  /// The scalar of DType::Size that holds `value`.
  static Tensor of_size(int64_t value);

  /// A tensor on memory that the caller owns and keeps alive.
  static Tensor borrow(DType dtype, Shape shape, const void* data);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }
  std::byte* data() const { return data_.get(); }

  template <class T>
  std::span<T> values() const {
    QATC_ASSERT(with_element_type(dtype_, []<class U>(U) { return std::is_same_v<T, U>; }));
    return {as<T>(data()), static_cast<size_t>(size_)};
  }

  /// Samples [begin, end) along the first axis, sharing their elements with this tensor.
  Tensor rows(int64_t begin, int64_t end) const;
  Tensor reshaped(Shape shape) const;
  Tensor clone() const;

  /// A value that `dtype` cannot hold exactly, other than by rounding a float, is an Error.
  Tensor cast(DType dtype) const;

  /// The same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  DType dtype_ = DType::F32;
  Shape shape_{0};
  int64_t size_ = 0;
  Buffer data_;
};

std::vector<Shape> shapes_of(std::span<const Tensor> tensors);

}  // namespace qatc
