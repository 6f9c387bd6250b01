// Post-training quantization with the C++ API.
//
//   calibrate MODEL.pt IMAGES.pt OUT.qatc
//
// IMAGES.pt is one tensor of typical inputs, from torch.save.
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

#include "examples/saved_tensor.h"
#include "qatc/quantize_fx.h"

int main(int argc, char** argv) try {
  if (argc != 4) throw qatc::Error("usage: calibrate MODEL.pt IMAGES.pt OUT.qatc");
  torch::jit::Module model = torch::jit::load(argv[1]);
  const at::Tensor images = load_tensor(argv[2]);

  qatc::PreparedModel prepared =
      qatc::prepare_fx(model, qatc::default_qconfig(), {images.slice(0, 0, 2)});
  for (const at::Tensor& batch : images.split(8)) prepared.forward(batch);
  qatc::convert_fx(prepared).save(argv[3]);

  const at::Tensor expected = model.forward({images}).toTensor().argmax(1);
  const at::Tensor actual = qatc::QuantizedModel::load(argv[3]).forward(images).argmax(1);
  std::cout << "int8 agrees with float on " << actual.eq(expected).sum().item<int64_t>() << " of "
            << images.size(0) << " images\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
