// The runtime from C++: prints the class of a raw 224x224 RGB image.
//
//   classify MODEL.qatc < IMAGE.rgb

#include <qatc/runtime_cxx.h>

#include <iostream>

int main(int argc, char** argv) try {
  qatc::Session::Options options;
  options.threads = 2;
  options.image_mean = {0.485F, 0.456F, 0.406F};
  options.image_std = {0.229F, 0.224F, 0.225F};
  const qatc::Session session(argc == 2 ? argv[1] : "model.qatc", options);

  std::vector<uint8_t> pixels(224 * 224 * 3);
  std::cin.read(reinterpret_cast<char*>(pixels.data()),
                static_cast<std::streamsize>(pixels.size()));
  const std::vector<qatc::Array> inputs = {{pixels.data(), {1, 224, 224, 3}}};

  std::vector<qatc::Array> outputs = session.describe_outputs(inputs);
  std::vector<float> scores(outputs[0].size());
  outputs[0].data = scores.data();
  session.run(inputs, outputs);

  std::cout << std::max_element(scores.begin(), scores.end()) - scores.begin() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
