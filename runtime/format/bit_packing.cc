#include "runtime/format/bit_packing.h"

#include <bit>
#include <cstring>

namespace qatc::runtime {
namespace {

/// The eight values in the low bits of `fields`, as the bytes of a word.
constexpr uint64_t unpack_eight(uint64_t fields, int bits) {
  // Each step moves the upper half of every run of fields to the upper half of that run's bytes.
  const auto part = [&](int count, uint64_t starts) {
    const uint64_t lower = starts * ((uint64_t{1} << count * bits) - 1);
    fields = (fields & lower) | (fields >> count * bits & lower) << 8 * count;
  };
  part(4, 1);
  part(2, 0x0000'0001'0000'0001);
  part(1, 0x0001'0001'0001'0001);
  const uint64_t signs = fields >> (bits - 1) & 0x0101'0101'0101'0101;
  return fields | signs * static_cast<uint8_t>(UINT8_MAX << bits);
}

}  // namespace

int bits_needed(std::span<const int8_t> values) {
  uint8_t magnitudes = 0;
  for (const int8_t value : values) magnitudes |= static_cast<uint8_t>(value < 0 ? ~value : value);
  return std::bit_width(magnitudes) + 1;
}

std::vector<uint8_t> pack_bits(std::span<const int8_t> values, int bits) {
  std::vector<uint8_t> packed(packed_bytes(std::ssize(values), bits));
  for (size_t place = 0; const int8_t value : values) {
    const unsigned field = (static_cast<uint8_t>(value) & ((1U << bits) - 1)) << (place % 8);
    packed[place / 8] |= static_cast<uint8_t>(field);
    if (field > UINT8_MAX) packed[place / 8 + 1] = static_cast<uint8_t>(field >> 8);
    place += bits;
  }
  return packed;
}

void unpack_bits(std::span<const uint8_t> packed, int bits, std::span<int8_t> values) {
  static_assert(std::endian::native == std::endian::little);
  const auto unpack = [&](size_t bytes, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, packed.data(), bytes);
    word = unpack_eight(word, bits);
    std::memcpy(values.data(), &word, count);
    packed = packed.subspan(std::min<size_t>(bits, bytes));
    values = values.subspan(count);
  };
  while (packed.size() >= 8 && values.size() >= 8) unpack(8, 8);
  while (!values.empty())
    unpack(std::min<size_t>(packed.size(), 8), std::min<size_t>(values.size(), 8));
}

}  // namespace qatc::runtime
