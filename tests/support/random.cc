#include "tests/support/random.h"

#include <cmath>
#include <cstdlib>

namespace qatc::test {

Tensor Random::normal(const Shape& shape, float deviation) {
  Tensor tensor(DType::F32, shape);
  std::normal_distribution<float> distribution(0, deviation);
  for (float& value : tensor.values<float>()) value = distribution(engine_);
  return tensor;
}

Tensor Random::uniform(const Shape& shape, float least, float most) {
  Tensor tensor(DType::F32, shape);
  for (float& value : tensor.values<float>()) value = real(least, most);
  return tensor;
}

Tensor Random::integers(DType dtype, const Shape& shape, int64_t least, int64_t most) {
  Tensor tensor(dtype, shape);
  with_element_type(dtype, [&]<class T>(T) {
    for (T& value : tensor.values<T>()) value = static_cast<T>(integer(least, most));
  });
  return tensor;
}

double sqnr(const Tensor& expected, const Tensor& actual) {
  QATC_ASSERT(expected.shape() == actual.shape());
  double signal = 0;
  double noise = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected.values<float>()[i];
    signal += wanted * wanted;
    noise += std::pow(wanted - actual.values<float>()[i], 2);
  }
  return noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
}

Path scratch_path(const std::string& name) {
  const char* folder = std::getenv("TEST_TMPDIR");
  return (folder ? Path(folder) : std::filesystem::temp_directory_path()) / name;
}

}  // namespace qatc::test
