// first_result MODEL.qatc SIZE THREADS
//
// A program that links the runtime alone. It prints the milliseconds from opening the file to the
// first result on one SIZE x SIZE image, and then its peak memory in megabytes.
#include <chrono>
#include <fstream>
#include <iostream>

#include "runtime/model.h"

namespace {

/// getrusage would count the memory of the process that started this one.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  status >> kilobytes;
  return kilobytes * 1024 / 1e6;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) qatc::fail("usage: first_result MODEL.qatc SIZE THREADS");
  const int64_t size = std::stoll(argv[2]);
  const std::vector inputs = {qatc::Tensor(qatc::DType::F32, {1, 3, size, size})};
  const auto start = std::chrono::steady_clock::now();
  const auto model = qatc::runtime::Model::load(argv[1], {.threads = std::stoi(argv[3])});
  model.run(inputs);
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  std::cout << elapsed.count() << " " << peak_megabytes() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
