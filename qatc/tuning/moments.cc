#include "qatc/tuning/moments.h"

#include "compiler/eval/math.h"

namespace qatc::tuning {
namespace {

using namespace math;

Tensor columns(const Tensor& all, const Moments::Block& block) {
  return slice(all, 2, block.first, block.depth);
}

/// total += a' b, for each group. An empty total starts at 0.
void add_products(Tensor& total, const Tensor& a, const Tensor& b) {
  if (total.size() == 0) total = Tensor(DType::F32, {a.shape()[0], a.shape()[2], b.shape()[2]});
  add_product_to(total, transposed(a), b);
}

void add_rows(Tensor& total, const Tensor& rows) {
  total = total.size() == 0 ? sum(rows, 1) : total + sum(rows, 1);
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
  if (places_ == 0) origin_ = math::mean(patches, 1);
  places_ += patches.shape()[1];
  has_signs_ = has_signs_ || min(patches).number() < 0;
  const Tensor moved = patches - origin_;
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
  for (Tensor* row : {&origin_, &sum_}) *row = *row / divisors;
  for (Block& block : sums_) {
    QATC_ASSERT(block.with_error.size() == 0);
    const Tensor own = columns(divisors, block);
    block.covariance = block.covariance / own / transposed(own);
  }
}

bool Moments::is_finite() const {
  const auto holds_numbers = [](const Tensor& sums) { return std::isfinite(sum(sums).number()); };
  return holds_numbers(sum_) &&
         llvm::all_of(sums_, [&](const Block& block) { return holds_numbers(block.covariance); });
}

Tensor Moments::mean() const { return origin_ + sum_ / static_cast<double>(places_); }

Moments::Block Moments::block(size_t index) const {
  const Block& sums = sums_.at(index);
  const Tensor own_sum = columns(sum_, sums);
  const auto centred = [&](const Tensor& products, const Tensor& other_sum) {
    if (products.size() == 0) return products;
    // For a constant input the exact difference is 0, and float rounding could make it negative.
    // Taking off a little less than the product of the means keeps the covariance positive.
    constexpr double kNearlyAll = 0.999;
    const double share = 1 / static_cast<double>(places_);
    Tensor covariance = products.clone();
    add_product_to(covariance, transposed(own_sum), other_sum, share, -kNearlyAll * share * share);
    return covariance;
  };
  return {sums.first, sums.depth, centred(sums.covariance, own_sum),
          centred(sums.with_error, error_sum_)};
}

}  // namespace qatc::tuning
