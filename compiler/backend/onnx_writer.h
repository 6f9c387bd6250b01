#pragma once

#include <memory>

#include "runtime/base/type.h"
#include "runtime/ops/attributes.h"

namespace onnx {
class ModelProto;
}

namespace qatc::backend {

/// An ONNX model that is being written, without protobuf's types. A value is its name.
class OnnxWriter {
 public:
  using Value = std::string;  ///< Empty leaves out an optional input.
  using Values = std::vector<Value>;

  OnnxWriter();
  ~OnnxWriter();

  /// In `type`, a dynamic first axis is the batch.
  Value input(const std::string& name, const Type& type);
  void output(const std::string& name, const Value& value, const Type& type);
  Value op(const std::string& type, const Values& inputs, const Attributes& attributes = {});
  Value cast(const Value& value, DType dtype);
  Value constant(const Tensor& value);
  Value real(double value) { return constant(Tensor::of<double>({}, {value}).cast(DType::F32)); }
  Value integers(const Ints& values) { return constant(Tensor::of({std::ssize(values)}, values)); }

  std::string serialize() const;

  std::string scope;  ///< What the names of the next nodes start with.

 private:
  std::unique_ptr<onnx::ModelProto> model_;
  int64_t count_ = 0;
};

}  // namespace qatc::backend
