#include "qatc/tuning/token_basis.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/eval/integer_ops.h"
#include "compiler/eval/math.h"
#include "compiler/eval/token_ops.h"
#include "passes/weight_scales.h"
#include "runtime/base/hadamard.h"

namespace qatc::tuning {
namespace {

using namespace math;

using Layers = std::span<ir::Node* const>;

/// SmoothQuant's migration strengths to try. All are below 1, because new data has other channel
/// sizes than the samples.
constexpr float kStrengths[] = {0.25F, 0.4F, 0.55F};
constexpr int64_t kOutputsTried = 128;

Tensor rotated(const Tensor& rows, const Tensor& gains) {
  Tensor result(DType::F32, rows.shape());
  for (int64_t at = 0; at < rows.size(); at += gains.size()) {
    hadamard(&rows.values<float>()[at], gains.values<float>().data(), gains.size(),
             &result.values<float>()[at]);
  }
  return result;
}

template <class T>
T median_of(std::vector<T> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// A few tokens can be a thousand times as large as the rest, and would decide everything. But each
/// has its own scale, and the next norm divides its error by its size. So those count as typical.
Tensor no_larger_than_typical(const Tensor& tokens) {
  const Tensor powers = finite(sum(square(tokens), 1));
  const float typical =
      median_of<float>({powers.values<float>().begin(), powers.values<float>().end()});
  for (float& power : powers.values<float>())
    power = power > typical && typical > 0 ? std::sqrt(typical / power) : 1;
  return finite(tokens) * powers;
}

Tensor some_rows(const Tensor& matrix, int64_t most) {
  const int64_t count = std::min(matrix.shape()[0], most);
  Ints rows;
  for (const int64_t i : llvm::seq(count)) rows.push_back(i * matrix.shape()[0] / count);
  return take(matrix, 0, Tensor::of({count}, rows));
}

/// To the nearest that `layer` could store.
Tensor rounded_weights(const Tensor& rows, const ir::Node& layer) {
  const Tensor no_bias(DType::F32, {rows.shape()[0]});
  const Quantization q{passes::weight_scales(rows, no_bias, 1, layer.as<attrs::WeightScheme>())};
  return eval::dequantize(passes::round_weights(rows, q), q);
}

/// The sum over the layers of their squared error, as a share of their result's power.
double layers_error(Layers layers, const TokenSample& sample, const TokenBasis& basis) {
  const Tensor x = basis.of_tokens(sample.kept());
  const Tensor rounded =
      eval::Tokens::of(x, layers[0]->get(&attrs::TokenScheme::bits)).dequantized();
  double total = 0;
  for (const ir::Node* layer : layers) {
    const Tensor weight =
        basis.of_weights(some_rows(rows_of_channels(layer->operand(1)->value()), kOutputsTried));
    const Array expected = matmul(x, transposed(weight));
    const Array found = matmul(rounded, transposed(rounded_weights(weight, *layer)));
    const double power = sum(square(expected)).number();
    total += power > 0 ? sum(square(found - expected)).number() / power : 0;
  }
  return total;
}

void add_squares(const Tensor& rows, std::vector<double>& totals) {
  totals.resize(rows.shape()[1]);
  const Tensor squares = sum(square(rows), 0);
  for (auto [total, more] : llvm::zip_equal(totals, squares.values<float>())) total += more;
}

/// As shares of the median. A channel that is quiet here, or that few weights read, must not be
/// blown up or wiped out, so none is far below that.
std::vector<double> relative(std::vector<double> squares) {
  const double median = median_of(squares);
  for (double& square : squares) square = median > 0 ? std::max(square / median, 0.25) : 1;
  return squares;
}

}  // namespace

Tensor rows_of_channels(const Tensor& values) {
  const Tensor moved = values.shape().size() == 4 ? permuted(values, {0, 2, 3, 1}).dense() : values;
  return moved.reshaped({values.size() / values.shape()[1], values.shape()[1]});
}

TokenBasis TokenBasis::without_gains(int64_t channels, bool rotates) {
  return {Tensor::of({channels}, std::vector(channels, 1.0F)), rotates};
}

Tensor TokenBasis::of_tokens(const Tensor& rows) const {
  return rotates ? rotated(rows, gains) : (rows * gains).dense();
}

Tensor TokenBasis::of_weights(const Tensor& weights) const {
  const Tensor inverses = Tensor::of<float>({}, {rotates ? 1.0F / kHadamardOrder : 1}) / gains;
  Tensor rows = TokenBasis{inverses, rotates}.of_tokens(rows_of_channels(weights));
  const Shape& shape = weights.shape();
  if (shape.size() == 2) return rows;
  return permuted(rows.reshaped({shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

void TokenSample::add(const Tensor& rows, int64_t count, std::mt19937_64 random) {
  const Tensor tokens = no_larger_than_typical(rows);
  add_squares(tokens, squares_);
  Ints all, drawn;
  llvm::append_range(all, llvm::seq(tokens.shape()[0]));
  std::ranges::sample(all, std::back_inserter(drawn), count, random);
  for (const int64_t row : drawn)
    llvm::append_range(kept_, tokens.rows(row, row + 1).values<float>());
}

Tensor TokenSample::kept() const {
  const int64_t channels = std::ssize(squares_);
  return Tensor::borrow(DType::F32, {std::ssize(kept_) / channels, channels}, kept_.data());
}

BasisSearch::BasisSearch(Layers layers, const TokenSample& centred)
    : layers_(layers),
      centred_(centred),
      plain_error_(layers_error(layers, centred,
                                TokenBasis::without_gains(std::ssize(centred.squares()), false))),
      inputs_(relative(centred.squares())) {
  std::vector<double> squares;
  for (const ir::Node* layer : layers)
    add_squares(rows_of_channels(layer->operand(1)->value()), squares);
  weights_ = relative(std::move(squares));
}

BasisTrial BasisSearch::best(bool rotates) const {
  const int64_t channels = std::ssize(inputs_);
  const auto error_in = [&](const TokenBasis& basis) {
    return layers_error(layers_, centred_, basis) / plain_error_;
  };
  BasisTrial found{TokenBasis::without_gains(channels, rotates), 1};
  if (!(plain_error_ > 0)) return found;
  if (rotates) found.error = error_in(found.basis);
  for (const float strength : kStrengths) {
    const TokenBasis basis = TokenBasis::without_gains(channels, rotates);
    for (auto [gain, input, weight] :
         llvm::zip_equal(basis.gains.values<float>(), inputs_, weights_))
      gain = static_cast<float>(std::pow(weight / input, strength / 2));
    if (const double error = error_in(basis); error < found.error) found = {basis, error};
  }
  return found;
}

double table_error(const ir::Node& embedding, const TokenSample& rows, const TokenBasis& basis) {
  const auto error_in = [&](const TokenBasis& each) {
    const Tensor stored = each.of_weights(rows.kept());
    const Tensor errors = rounded_weights(stored, embedding) - stored;
    const TokenBasis back = TokenBasis::without_gains(each.gains.size(), each.rotates);
    return sum(square(back.of_tokens(errors) * each.gains)).number();
  };
  return error_in(basis) / error_in(TokenBasis::without_gains(basis.gains.size(), false));
}

}  // namespace qatc::tuning
