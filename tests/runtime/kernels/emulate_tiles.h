// AMX's tiles in plain C++, after Intel's manual. What would fault on the CPU aborts here.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

#define QATC_EMULATED_TILES

struct Tiles {
  template <class Config>
  static void configure(const Config& config) {
    uint8_t bytes[64];
    static_assert(sizeof config == sizeof bytes);
    std::memcpy(bytes, &config, sizeof bytes);
    require(bytes[0] == 1);  // The palette.
    for (int at = 1; at < 64; ++at) {
      const bool is_width = at >= 16 && at < 32 && at % 2 == 0;
      const bool is_height = at >= 48 && at < 56;
      require(bytes[at] ==
              (is_width ? 64 : (is_height ? 16 : 0)));  // Whole tiles are all it knows.
    }
    configured = true;
  }

  static void release() { configured = false; }

  template <int Tile>
  static void load(const void* from, int64_t stride) {
    require(configured);
    for (int row = 0; row < 16; ++row)
      std::memcpy(tiles[Tile][row], static_cast<const char*>(from) + row * stride, 64);
  }

  template <int Tile>
  static void store(void* to, int64_t stride) {
    require(configured);
    for (int row = 0; row < 16; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, tiles[Tile][row], 64);
  }

  /// tdpbusd
  template <int Sum, int A, int W>
  static void multiply() {
    static_assert(Sum != A && Sum != W && A != W);
    require(configured);
    for (int m = 0; m < 16; ++m) {
      uint32_t sums[16];
      std::memcpy(sums, tiles[Sum][m], sizeof sums);
      for (int k = 0; k < 16; ++k) {
        for (int i = 0; i < 64; ++i)
          sums[i / 4] += tiles[A][m][4 * k + i % 4] * static_cast<int8_t>(tiles[W][k][i]);
      }
      std::memcpy(tiles[Sum][m], sums, sizeof sums);
    }
  }

 private:
  static void require(bool condition) {
    if (!condition) std::abort();
  }

  static inline thread_local bool configured = false;
  static inline thread_local uint8_t tiles[8][16][64];
};
