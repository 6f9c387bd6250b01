// The scheduler's rewrites. Each has a file of its own, says whether it found anything to do, and
// changes no bit of any result.
#pragma once

#include "runtime/schedule/draft.h"

namespace qatc::runtime {

/// conv, add -> conv+add. The add joins the later of its operands that can take it.
bool fuse_residual_adds(Draft& draft);

/// conv, pointwise -> conv+pointwise; and a ReLU that the compiler left alone likewise.
bool fuse_activations(Draft& draft);

/// A convolution or a bilinear resize that only a `cat` of channels reads writes into its result.
bool concatenate_in_place(Draft& draft);

/// linear, pointwise, add -> linear+pointwise+add, in float, after a linear layer on tokens.
bool fuse_token_epilogues(Draft& draft);

/// hadamard, quantize -> hadamard+quantize, for a scale for each token.
bool quantize_in_hadamard(Draft& draft);

/// layer_norm, quantize -> layer_norm+quantize: a token is rounded while it is in the cache, after
/// its hadamard if it has one. If others read the norm too, the tokens are its appendix.
bool quantize_in_norm(Draft& draft);

/// pointwise, mul, quantize -> pointwise+mul+quantize: elementwise ops on floats make one pass over
/// memory. The other operand of any but the first is a constant.
bool fuse_float_elementwise(Draft& draft);

/// conv, conv: the second may *absorb* the first, and compute its rows as it needs them. Each plan
/// decides, by its shapes.
bool fuse_by_rows(Draft& draft);

struct Rewrite {
  std::string_view name;
  bool (*apply)(Draft&);
};

inline constexpr Rewrite kRewrites[] = {{"fuse-activations", fuse_activations},
                                        {"fuse-residual-adds", fuse_residual_adds},
                                        {"concatenate-in-place", concatenate_in_place},
                                        {"fuse-token-epilogues", fuse_token_epilogues},
                                        {"quantize-in-hadamard", quantize_in_hadamard},
                                        {"quantize-in-norm", quantize_in_norm},
                                        {"fuse-float-elementwise", fuse_float_elementwise},
                                        {"fuse-by-rows", fuse_by_rows}};

}  // namespace qatc::runtime
