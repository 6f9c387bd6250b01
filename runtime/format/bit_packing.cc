#include "runtime/format/bit_packing.h"

#include <bit>

namespace qatc::runtime {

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
  auto next = packed.begin();
  unsigned pending = 0;
  int count = 0;
  for (int8_t& value : values) {
    if (count < bits) {
      pending |= unsigned{*next++} << count;
      count += 8;
    }
    value = static_cast<int8_t>(static_cast<int8_t>(pending << (8 - bits)) >> (8 - bits));
    pending >>= bits;
    count -= bits;
  }
}

}  // namespace qatc::runtime
