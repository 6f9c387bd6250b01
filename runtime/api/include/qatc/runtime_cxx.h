// qatc's runtime, for C++17. It is a thin layer on the C header, so it works with any compiler and
// standard library. See docs/embedding.md.
#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "qatc/runtime.h"

namespace qatc {

/// What a failed call throws.
class RuntimeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A dense array in the caller's memory.
class Array : public qatc_tensor {
 public:
  Array(const float* values, const std::vector<int64_t>& extents)
      : Array(QATC_FLOAT32, values, extents) {}
  Array(const uint8_t* values, const std::vector<int64_t>& extents)
      : Array(QATC_UINT8, values, extents) {}
  Array(const int64_t* values, const std::vector<int64_t>& extents)
      : Array(QATC_INT64, values, extents) {}
  Array(qatc_dtype type, const void* values, const std::vector<int64_t>& extents)
      : qatc_tensor{type, static_cast<int32_t>(extents.size()), {}, const_cast<void*>(values)} {
    std::copy_n(extents.begin(), std::min<size_t>(extents.size(), QATC_MAX_RANK), shape);
  }

  /// The number of elements.
  size_t size() const {
    size_t count = 1;
    for (int32_t axis = 0; axis < rank; ++axis) count *= static_cast<size_t>(shape[axis]);
    return count;
  }
};

/// A loaded model. Copies share it, and it may be run from several threads at once.
class Session {
 public:
  /// As in qatc_options.
  struct Options {
    int threads = 0;
    int max_plans = 0;
    std::string isa;
    std::vector<float> image_mean, image_std;
  };

  explicit Session(const std::string& path) : Session(path, Options()) {}
  Session(const std::string& path, const Options& options) {
    load(options, [&](auto... rest) { return qatc_load_file(path.c_str(), rest...); });
  }
  Session(const void* bytes, size_t size, const Options& options) {
    load(options, [&](auto... rest) { return qatc_load_memory(bytes, size, rest...); });
  }

  std::vector<std::string> input_names() const { return names(qatc_input); }
  std::vector<std::string> output_names() const { return names(qatc_output); }

  /// The outputs for these inputs, without memory. Point each one's `data` at room for `size()`.
  std::vector<Array> describe_outputs(const std::vector<Array>& inputs) const {
    std::vector<Array> outputs(qatc_output_count(model_.get()), Array(QATC_FLOAT32, nullptr, {}));
    check(qatc_describe_outputs(model_.get(), inputs.data(), inputs.size(), outputs.data(),
                                outputs.size()));
    return outputs;
  }

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const {
    check(qatc_run(model_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

 private:
  static_assert(sizeof(Array) == sizeof(qatc_tensor));

  static void check(int status) {
    if (status != 0) throw RuntimeError(qatc_last_error());
  }

  template <class Load>
  void load(const Options& options, const Load& open) {
    if (options.image_mean.size() != options.image_std.size())
      throw RuntimeError("image_mean and image_std differ in length");
    qatc_options plain = QATC_OPTIONS_INIT;
    plain.threads = options.threads;
    plain.max_plans = options.max_plans;
    plain.isa = options.isa.c_str();
    plain.image_mean = options.image_mean.data();
    plain.image_std = options.image_std.data();
    plain.image_channels = options.image_mean.size();
    qatc_model* model = nullptr;
    check(open(&plain, &model));
    model_.reset(model, qatc_free);
  }

  std::vector<std::string> names(const char* (*port)(const qatc_model*, size_t,
                                                     qatc_tensor*)) const {
    std::vector<std::string> found;
    while (const char* name = port(model_.get(), found.size(), nullptr)) found.emplace_back(name);
    return found;
  }

  std::shared_ptr<qatc_model> model_;
};

}  // namespace qatc
