// rb FILE SIZE THREADS [isa] [profile]
#include <chrono>
#include <cstdio>
#include <random>
#include "runtime/model.h"
using namespace qatc;
using namespace qatc::runtime;
int main(int c, char** v) try {
  int s = atoi(v[2]);
  Model m = Model::load(v[1], {atoi(v[3]), c > 4 ? v[4] : ""});
  Tensor x(DType::F32, {getenv("B") ? atoi(getenv("B")) : 1, 3, s, s});
  std::mt19937 r(0);
  std::normal_distribution<float> n;
  for (float& f : x.values<float>()) f = n(r);
  std::vector<Tensor> in{x};
  auto out = m.run(in);
  double best = 1e9;
  using C = std::chrono::steady_clock;
  auto end = C::now() + std::chrono::milliseconds(getenv("MS") ? atoi(getenv("MS")) : 400);
  while (C::now() < end) {
    auto t = C::now();
    m.run(in, out);
    best = std::min(best, std::chrono::duration<double>(C::now() - t).count());
  }
  uint64_t h = 0;
  for (int64_t i = 0; i < out[0].bytes(); ++i) h = h * 1000003 + uint8_t(out[0].data()[i]);
  if (c > 5) {
    auto L = m.profile(in);
    for (int k = 0; k < 40; ++k) {
      auto P = m.profile(in);
      for (size_t i = 0; i < L.size(); ++i) L[i].seconds = std::min(L[i].seconds, P[i].seconds);
    }
    std::map<std::string, double> t;
    for (auto& l : L) {
      t[l.kernel] += l.seconds;
      if (v[5][0] == 'p' && l.seconds > 4e-6)
        printf("%s %s %s %.1f %.0f\n", l.module.c_str(), l.kernel.c_str(),
               to_string(l.shape).c_str(), l.seconds * 1e6, l.macs / l.seconds / 1e9);
    }
    for (auto& [k, z] : t) printf("%s=%.0f ", k.c_str(), z * 1e6);
  }
  printf("%.3f ms %04x\n", best * 1e3, unsigned(h % 65521));
} catch (std::exception& e) {
  puts(e.what());
}
