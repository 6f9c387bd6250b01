// Gives large linear layers on sequences 7 bits for their tokens and their weights, as PyTorch's
// `reduce_range` does for activations. Some CPUs then need fewer multiplications; see
// paired_bytes.h and bundles.h in runtime/kernels. The result is further from float.
//
//   linear(x, w) {token_bits=8, weight_bits=8}  ->  linear(x, w) {token_bits=7, weight_bits=7}
#pragma once

#include "qatc/tuning/tune.h"

namespace qatc::tuning {

/// Whether it is a linear layer on sequences of tokens, and wide enough to be faster with 7 bits.
bool is_large_token_layer(const ir::Node& layer);

class RangeReducer {
 public:
  /// Predicts what each layer would lose, from the gradients on `batches`. It refers to `tuned`.
  RangeReducer(const Tuned& tuned, const measure::Batches& batches);

  /// The layers that add the least noise for their work go first, until the noise at the outputs is
  /// expected to have grown by the factor `growth`. It gives nothing if no layer is that cheap.
  /// `statistics` are those of `tuned.exact`.
  std::optional<Tuned> reduced(double growth, const Statistics& statistics) const;

 private:
  /// Layers that read the same tokens. Those are rounded once, and so have the same bits.
  struct Readers {
    std::vector<const ir::Node*> layers;
    double added_noise = 0;
    int64_t work = 0;

    double price() const { return added_noise / static_cast<double>(work); }
  };

  std::vector<const ir::Node*> cheapest_layers(double growth) const;

  const ir::Graph& exact_;
  std::vector<Readers> ranked_;
  double noise_ = 0;  ///< Of all layers, as they are.
};

}  // namespace qatc::tuning
