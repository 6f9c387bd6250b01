// The basis in which layers see their tokens, and how it is chosen by those layers' own error.
#pragma once

#include <random>

#include "compiler/ir/graph.h"

namespace qatc::tuning {

/// A gain for each channel (SmoothQuant, Xiao et al., 2023), and then perhaps a Hadamard transform
/// (QuaRot, Ashkboos et al., 2024). Gains tame the channels that are large in every token, and the
/// transform those that are large in some.
struct TokenBasis {
  Tensor gains;
  bool rotates = false;

  static TokenBasis without_gains(int64_t channels, bool rotates);

  /// The product of a token and a layer's weights stays the same.
  Tensor of_tokens(const Tensor& rows) const;
  Tensor of_weights(const Tensor& weights) const;
};

/// The tokens that one value has had.
class TokenSample {
 public:
  /// How many of them a basis is tried on.
  static constexpr int64_t kTokensKept = 256;

  /// Adds all `rows` to the squares, and keeps `count` of them.
  void add(const Tensor& rows, int64_t count, std::mt19937_64 random);

  bool is_empty() const { return kept_.empty(); }
  Tensor kept() const;
  /// Summed for each channel.
  const std::vector<double>& squares() const { return squares_; }

 private:
  std::vector<double> squares_;
  std::vector<float> kept_;
};

/// The rows of channels of a matrix, of images, or of a convolution's weights.
Tensor rows_of_channels(const Tensor& values);

struct BasisTrial {
  TokenBasis basis;
  double error;  ///< As a share of that in the model's own basis.
};

/// For layers that read the same tokens. A convolution is judged as if each pixel were a token, and
/// each tap a layer. It refers to its arguments.
class BasisSearch {
 public:
  BasisSearch(std::span<ir::Node* const> layers, const TokenSample& centred);

  /// The best of several strengths of smoothing.
  BasisTrial best(bool rotates) const;

 private:
  std::span<ir::Node* const> layers_;
  const TokenSample& centred_;
  double plain_error_;
  std::vector<double> inputs_, weights_;  // Each channel's squares, as shares of the median.
};

/// That share for an embedding that has given `rows`, if its table is stored as weights in this
/// basis.
double table_error(const ir::Node& embedding, const TokenSample& rows, const TokenBasis& basis);

}  // namespace qatc::tuning
