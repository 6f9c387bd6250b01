// int8 values that need fewer than 8 bits, stored without the bits that they do not need: in two's
// complement, one after the other, from the lowest bit of each byte up.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qatc::runtime {

/// The least width, from 1 to 8, that holds all of `values`.
int bits_needed(std::span<const int8_t> values);

constexpr int64_t packed_bytes(int64_t count, int bits) { return (count * bits + 7) / 8; }

std::vector<uint8_t> pack_bits(std::span<const int8_t> values, int bits);

void unpack_bits(std::span<const uint8_t> packed, int bits, std::span<int8_t> values);

}  // namespace qatc::runtime
