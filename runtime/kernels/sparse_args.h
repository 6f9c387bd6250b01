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
  int64_t word_step;             ///< In entries.
  Pair tap_step;                 ///< In entries, along each axis of the window.
  std::array<uint8_t, 4> bytes;  ///< Where the four inputs are in a word.
  uint32_t flipped = 0;          ///< The bits of a word that are stored inverted.
};

/// A *panel* is one tap's weights for this many inputs and outputs. It fits the first-level cache,
/// and a byte can number its rows.
constexpr int64_t kPanelInputs = 256;
constexpr int64_t kPanelOutputs = 128;

/// One tap of one part of the inputs, and the outputs for which it is not on the padding.
struct SparseSweep {
  int64_t entry;  ///< Of its first word.
  int64_t part;   ///< Its inputs start at this times kPanelInputs.
  Pair first, end;
  Pair offset;  ///< Output (y, x) reads the input at `stride` times that, plus this.
};

/// The scratch, cut into arrays. A *list* is the nonzero inputs of one part of one pixel, filled up
/// with zeros to whole words. The lists lie end to end, as [part][pixel].
class SparseScratch : public ScratchArrays {
 public:
  SparseScratch(int64_t in_pixels, int64_t inputs, int64_t out_pixels, std::byte* memory)
      : ScratchArrays(memory) {
    constexpr int64_t kOverrun = 2 * kCacheLine;  // Whole vectors are stored, and words read ahead.
    take(panel, kPanelInputs * kPanelOutputs);
    take(sums, out_pixels * kPanelOutputs);
    take(starts, in_pixels * ceil_div(inputs, kPanelInputs) + 1);
    take(values, in_pixels * inputs + kOverrun);
    take(numbers, in_pixels * inputs + kOverrun);
  }

  uint8_t* panel;   ///< [input][output]
  int32_t* sums;    ///< [block][pixel][channel]
  int32_t* starts;  ///< Of each list, and of the room after the last.
  uint8_t* values;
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
