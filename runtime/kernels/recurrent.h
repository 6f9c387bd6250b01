// One layer of an LSTM, a GRU or an RNN. With int8 weights, each input and each hidden state is
// rounded as a token.
#pragma once

#include "runtime/kernels/packed_matrix.h"
#include "runtime/ops/choices.h"

namespace qatc::runtime {

/// The weights and the bias of each gate.
struct Gates {
  std::span<const PackedMatrix> weights;
  std::span<const float> bias;  ///< Of all gates, from PackedMatrix::padded.
};

struct RecurrentLayer {
  ops::Cell cell;
  Gates input, hidden;
  const PackedMatrix* projection = nullptr;
};

/// The job's inputs are the sequence, the hidden state and an LSTM's cell state; see
/// Op::Recurrent. It refers to what `layer` does.
Job plan_recurrent(const RecurrentLayer& layer, const Kernels& kernels, int64_t steps,
                   int64_t batch, int64_t threads);

}  // namespace qatc::runtime
