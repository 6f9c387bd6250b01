#include "qatc/tuning/moments.h"

#include "compiler/eval/aten.h"

namespace qatc::tuning {
namespace {

using eval::aten;

Tensor columns(const Tensor& all, const Moments::Block& block) {
  return aten(sformat("aten::narrow($0, 2, {}, {})", block.first, block.depth), {all});
}

/// sum += a' b, for each group.
void add_products(Tensor& sum, const Tensor& a, const Tensor& b) {
  if (sum.size() == 0) sum = Tensor(DType::F32, {a.shape()[0], a.shape()[2], b.shape()[2]});
  aten("aten::baddbmm_($0, aten::transpose.int($1, 1, 2), $2)", {sum, a, b});
}

void add_rows(Tensor& sum, const Tensor& rows) {
  const Tensor more = aten("aten::sum.dim_IntList($0, [1], true)", {rows});
  sum = sum.size() == 0 ? more : aten("aten::add.Tensor($0, $1)", {sum, more});
}

}  // namespace

Moments::Moments(const ir::Node& layer, int64_t block_depth) {
  const Shape& weight = layer.operand(1)->type().shape;
  const int64_t taps = element_count(std::span(weight).subspan(2));
  const int64_t depth = weight[1] * taps;
  // With an odd count of channels, pairs run on from one tap into the next.
  const int64_t unit = weight[1] % 2 == 1 && taps > 1 ? depth : 2 * taps;
  const int64_t step = ceil_div(ceil_div(depth, ceil_div(depth, block_depth)), unit) * unit;
  for (int64_t first = 0; first < depth && step <= kMostDepth; first += step)
    sums_.push_back({first, std::min(step, depth - first)});
}

void Moments::add(const Tensor& patches, const std::optional<Tensor>& errors) {
  if (patches.size() == 0) return;
  if (places_ == 0) origin_ = aten("aten::mean.dim($0, [1], true)", {patches});
  places_ += patches.shape()[1];
  has_signs_ = has_signs_ || aten("aten::min($0)", {patches}).values<float>()[0] < 0;
  const Tensor moved = aten("aten::sub.Tensor($0, $1)", {patches, origin_});
  add_rows(sum_, moved);
  if (errors) add_rows(error_sum_, *errors);
  for (Block& block : sums_) {
    const Tensor part = columns(moved, block);
    add_products(block.covariance, part, part);
    if (errors) add_products(block.with_error, part, *errors);
  }
}

void Moments::rescale(std::span<const float> factors) {
  if (places_ == 0) return;
  const Tensor divisors(DType::F32, sum_.shape());
  const int64_t taps = divisors.size() / std::ssize(factors);
  for (int64_t i = 0; float& divisor : divisors.values<float>()) divisor = factors[i++ / taps];
  for (Tensor* row : {&origin_, &sum_}) *row = aten("aten::div.Tensor($0, $1)", {*row, divisors});
  for (Block& block : sums_) {
    QATC_ASSERT(block.with_error.size() == 0);
    block.covariance =
        aten("aten::div_.Tensor(aten::div.Tensor($0, $1), aten::transpose.int($1, 1, 2))",
             {block.covariance, columns(divisors, block)});
  }
}

bool Moments::is_finite() const {
  const auto holds_numbers = [](const Tensor& sums) {
    return std::isfinite(aten("aten::sum($0)", {sums}).values<float>()[0]);
  };
  return holds_numbers(sum_) &&
         llvm::all_of(sums_, [&](const Block& block) { return holds_numbers(block.covariance); });
}

Tensor Moments::mean() const {
  return aten(sformat("aten::add.Tensor($0, aten::div.Scalar($1, {}))", places_), {origin_, sum_});
}

Moments::Block Moments::block(size_t index) const {
  const Block& sums = sums_.at(index);
  const Tensor sum = columns(sum_, sums);
  const auto centred = [&](const Tensor& products, const Tensor& other_sum) {
    if (products.size() == 0) return products;
    // Taking off a little less keeps the covariance of a constant from being rounding noise alone.
    const double share = 1 / static_cast<double>(places_);
    return aten(
        sformat("aten::baddbmm($0, aten::transpose.int($1, 1, 2), $2, beta={:e}, alpha={:e})",
                share, -0.999 * share * share),
        {products, sum, other_sum});
  };
  return {sums.first, sums.depth, centred(sums.covariance, sum),
          centred(sums.with_error, error_sum_)};
}

}  // namespace qatc::tuning
