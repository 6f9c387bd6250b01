#include "runtime/base/tensor.h"

#include <array>
#include <cstring>
#include <limits>

namespace qatc {
namespace {

constexpr std::array<std::string_view, 9> kNames = {
    "float32", "float64", "uint8", "int8", "int32", "int64", "bool", "complex64", "size"};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    const auto wide = static_cast<long double>(value);
    if (!(wide >= Limits::min() && wide <= Limits::max()) || wide != static_cast<To>(value)) {
      fail("the value {} is no {}", value, name_of(kDTypeOf<To>));
    }
  }
  return static_cast<To>(value);
}

}  // namespace

int64_t size_of(DType dtype) {
  return with_element_type(dtype, [](auto zero) { return int64_t{sizeof zero}; });
}

std::string_view name_of(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

int64_t element_count(std::span<const int64_t> extents) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : extents) {
    if (extent < 0 || extent > kMaxElements / count) {
      fail("the shape [{}] is negative or has more than 2^36 elements", join(extents, ","));
    }
    empty |= extent == 0;
    count *= std::max<int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

std::string to_string(const Shape& shape) {
  const auto show = [](int64_t extent) {
    return extent == kDynamic ? "?" : std::to_string(extent);
  };
  return sformat("[{}]", join(shape, ",", show));
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = allocate(bytes());
}

Tensor::Tensor(DType dtype, Shape shape, Buffer data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(std::move(data)) {}

Tensor Tensor::of_size(int64_t value) {
  Tensor size(DType::Size, {});
  size.values<int64_t>()[0] = value;
  return size;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data) {
  return {dtype, std::move(shape),
          Buffer(Buffer(), static_cast<std::byte*>(const_cast<void*>(data)))};
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  QATC_ASSERT(!shape_.empty() && 0 <= begin && begin <= end && end <= shape_[0]);
  Shape shape = shape_;
  shape[0] = end - begin;
  const int64_t row_bytes = element_count(std::span(shape_).subspan(1)) * size_of(dtype_);
  return {dtype_, std::move(shape), Buffer(data_, data() + begin * row_bytes)};
}

Tensor Tensor::reshaped(Shape shape) const {
  QATC_ASSERT(element_count(shape) == size_);
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data(), bytes(), copy.data());
  return copy;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (dtype == DType::C64 || dtype_ == DType::C64) fail("complex numbers cannot be converted");
  Tensor result(dtype, shape_);
  with_element_type(dtype_, [&]<class From>(From) {
    with_element_type(dtype, [&]<class To>(To) {
      std::ranges::transform(values<From>(), result.values<To>().begin(), [&](From value) {
        return dtype == DType::Bool ? To(value != 0) : convert<To>(value);
      });
    });
  });
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (size_ == 0 || std::memcmp(data(), other.data(), bytes()) == 0);
}

std::vector<Shape> shapes_of(std::span<const Tensor> tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

}  // namespace qatc
