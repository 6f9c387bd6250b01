// What the kernel that skips zeros is given: some output rows of one image; see simd/sparse.h.
#pragma once

#include "runtime/base/geometry.h"
#include "runtime/kernels/epilogue.h"
#include "runtime/kernels/scratch_arrays.h"

namespace qatc::runtime {

/// How a dense kernel has packed its int8 weights. A vector has one word of each of its outputs.
/// The weights of `interleaved` vectors of outputs, or of all that are left, are one *stream*, in
/// which each *entry* has a vector for each of them.
struct WeightWords {
  const std::byte* data;
  int64_t interleaved;
  int64_t word_step;                         ///< In entries.
  Pair tap_step;                             ///< In entries, along each axis of the window.
  std::array<uint8_t, 4> bytes{0, 1, 2, 3};  ///< Where the four inputs are in a word.
  uint32_t flipped = 0;                      ///< The bits of a word that are stored inverted.
  /// Whether each half of a word is stored apart, as [half][vector][tap][lane][2].
  bool is_in_halves = false;
  /// With bundles: by how many entries each has been moved, as [stream][entry].
  Rows<const int16_t> moves;
};

/// A *panel* is one tap's weights for this many inputs, and for outputs that fill this many vectors
/// of bytes. It fits the first-level cache, and a byte can number its rows.
constexpr int64_t kPanelInputs = 256;
constexpr int64_t kPanelVectors = 2;
constexpr int64_t panel_outputs(int64_t lanes) { return kPanelVectors * 4 * lanes; }

/// The largest value in a list. A larger input is listed in several parts. Any four weights can
/// meet in a word, so products that add pairs in int16 need small inputs, as do the signed ones.
constexpr int most_listed(bool has_dot_product, int32_t input_offset) {
  return has_dot_product && input_offset == 0 ? UINT8_MAX : INT8_MAX;
}

/// One tap of one part of the inputs, and the outputs for which it is not on the padding.
struct SparseSweep {
  int64_t tap;    ///< The entry of that tap's first word.
  int64_t entry;  ///< Of its own first word.
  int64_t part;   ///< Its inputs start at this times kPanelInputs.
  Pair first, end;
  Pair offset;  ///< Output (y, x) reads the input at `stride` times that, plus this.
};

/// The scratch, cut into arrays. A *list* is the nonzero inputs of one part of one pixel, filled up
/// with zeros to whole words. The lists lie end to end, as [part][pixel].
class SparseScratch : public ScratchArrays {
 public:
  SparseScratch(int64_t in_pixels, int64_t inputs, int64_t out_pixels, int64_t lanes,
                int largest_value, std::byte* memory)
      : ScratchArrays(memory) {
    constexpr int64_t kOverrun = 2 * kCacheLine;  // Whole vectors are stored, and words read ahead.
    const int64_t listed = in_pixels * inputs * ceil_div(UINT8_MAX, largest_value) + kOverrun;
    take(panel, kPanelInputs * panel_outputs(lanes));
    take(sums, out_pixels * panel_outputs(lanes));
    take(starts, in_pixels * ceil_div(inputs, kPanelInputs) + 1);
    take(values, listed);
    take(numbers, listed);
  }

  uint8_t* panel;    ///< [input][output]
  int32_t* sums;     ///< [vector of the panel][pixel][channel]
  int32_t* starts;   ///< Of each list, and of the room after the last.
  uint8_t* values;   ///< Plus Kernels::input_offset.
  uint8_t* numbers;  ///< Which input of its part each value is.
};

struct SparseArgs {
  const uint8_t* input;  ///< The image.
  int64_t top, bottom;   ///< The rows of it that the windows reach.
  int64_t width, channels;
  Pair pixel_step;  ///< In bytes, along each axis.
  Pair stride;
  int64_t first_row, end_row, out_width;
  std::span<const SparseSweep> sweeps;  ///< In the order of their entries.
  WeightWords weights;                  ///< From the Destination's first channel on.
  int64_t entries;                      ///< Of a stream.
  std::byte* scratch;                   ///< For a SparseScratch.
  Destination out;                      ///< From `first_row` on.
};

}  // namespace qatc::runtime
