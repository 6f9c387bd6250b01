#include "qatc/data/column.h"

#include <cstring>
#include <map>
#include <numeric>

namespace qatc::data {
namespace {

template <class From, class To>
Tensor convert(std::string_view raw, const Shape& shape) {
  Tensor sample(kDTypeOf<To>, shape);
  for (size_t i = 0; To& value : sample.values<To>()) {
    From stored;
    std::memcpy(&stored, &raw[i++ * sizeof stored], sizeof stored);
    value = static_cast<To>(+stored);
  }
  return sample;
}

Tensor convert_flags(std::string_view raw, const Shape& shape) {
  return convert<uint8_t, uint8_t>(raw, shape).cast(DType::Bool);
}

int64_t entry_count(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }
Shape entry_shape(const Shape& shape) {
  return {shape.begin() + (shape.empty() ? 0 : 1), shape.end()};
}

using Convert = Tensor (*)(std::string_view, const Shape&);

Convert converter(const Element& element) {
  static const std::map<std::pair<char, int64_t>, Convert> converters = {
      {{'f', 2}, convert<_Float16, float>},
      {{'f', 4}, convert<float, float>},
      {{'f', 8}, convert<double, float>},
      {{'b', 1}, convert_flags},
      {{'u', 1}, convert<uint8_t, uint8_t>},
      {{'i', 1}, convert<int8_t, int64_t>},
      {{'u', 2}, convert<uint16_t, int64_t>},
      {{'i', 2}, convert<int16_t, int64_t>},
      {{'u', 4}, convert<uint32_t, int64_t>},
      {{'i', 4}, convert<int32_t, int64_t>},
      {{'u', 8}, convert<uint64_t, int64_t>},
      {{'i', 8}, convert<int64_t, int64_t>},
      {{'f', sizeof(long double)}, convert<long double, float>},
  };
  const auto found = converters.find({element.kind, element.size});
  if (found == converters.end()) fail("its elements are no real numbers; save it as float32");
  return found->second;
}

}  // namespace

std::vector<int64_t> Column::entries_of(size_t array) const {
  int64_t first = 0;
  for (const Shape& shape : std::span(arrays).first(array)) first += entry_count(shape);
  std::vector<int64_t> entries(entry_count(arrays.at(array)));
  std::iota(entries.begin(), entries.end(), first);
  return entries;
}

Column array_column(std::string name, const Bytes& bytes, Element element, const Shape& shape,
                    int64_t stride) {
  const Convert to_tensor = converter(element);
  const Shape sample = entry_shape(shape);
  const int64_t length = element_count(sample) * element.size;
  if (stride == 0) stride = length;
  const Bytes data =
      bytes.slice(0, element_count(shape) ? (entry_count(shape) - 1) * stride + length : 0);
  const auto read = [=](int64_t index) {
    std::string raw = data.text(index * stride, length);
    for (auto at = raw.begin(); element.big_endian && at != raw.end(); at += element.size) {
      std::reverse(at, at + element.size);
    }
    return to_tensor(raw, sample);
  };
  return {.name = std::move(name), .size = entry_count(shape), .read = read, .arrays = {shape}};
}

Column tensor_column(std::string name, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const auto read = [rows = shape.empty() ? tensor.reshaped({1}) : tensor,
                     sample = entry_shape(shape)](int64_t i) {
    return rows.rows(i, i + 1).reshaped(sample);
  };
  return {.name = std::move(name), .size = entry_count(shape), .read = read, .arrays = {shape}};
}

Column concatenate(Columns parts) {
  Column whole = parts.at(0);
  std::vector<int64_t> ends;
  for (const Column& part : parts) ends.push_back(part.size + (ends.empty() ? 0 : ends.back()));
  whole.size = ends.back();
  for (const Column& part : std::span(parts).subspan(1))
    whole.arrays.insert(whole.arrays.end(), part.arrays.begin(), part.arrays.end());
  whole.read = [ends, parts = std::move(parts)](int64_t index) {
    const auto part = std::ranges::upper_bound(ends, index) - ends.begin();
    return parts[part].read(index - ends[part] + parts[part].size);
  };
  return whole;
}

}  // namespace qatc::data
