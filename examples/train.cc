// Quantization-aware training in an ordinary LibTorch loop.
//
//   train MODEL.pt IMAGES.pt LABELS.pt OUT.qatc
//
// IMAGES.pt and LABELS.pt are one tensor each, from torch.save.
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/randperm.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/optim/adam.h>

#include <iostream>

#include "examples/saved_tensor.h"
#include "qatc/quantize_fx.h"

int main(int argc, char** argv) try {
  if (argc != 5) throw qatc::Error("usage: train MODEL.pt IMAGES.pt LABELS.pt OUT.qatc");
  const at::Tensor images = load_tensor(argv[2]);
  const at::Tensor labels = load_tensor(argv[3]);
  at::manual_seed(0);

  qatc::PreparedModel prepared = qatc::prepare_qat_fx(
      torch::jit::load(argv[1]), qatc::default_qat_qconfig(), {images.slice(0, 0, 2)});
  torch::optim::Adam adam(prepared.parameters(), 1e-4);

  for (int epoch = 1; epoch <= 3; ++epoch) {
    for (const at::Tensor& batch : at::randperm(images.size(0)).split(32)) {
      const at::Tensor scores = prepared.forward(images.index_select(0, batch));
      adam.zero_grad();
      at::cross_entropy_loss(scores, labels.index_select(0, batch)).backward();
      adam.step();
    }
    if (epoch == 1) prepared.freeze_bn_stats();
    if (epoch == 2) prepared.disable_observer();

    const qatc::QuantizedModel int8 = qatc::convert_fx(prepared);  // `prepared` trains on.
    const at::Tensor right = int8.forward(images).argmax(1).eq(labels);
    std::cout << "epoch " << epoch << ": int8 top-1 "
              << 100 * right.to(at::kDouble).mean().item<double>() << "%\n";
    int8.save(argv[4]);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
