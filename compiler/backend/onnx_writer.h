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

  /// Inputs share the extent of their `batch_axis`, if they have one.
  Value input(const std::string& name, const Type& type, int64_t batch_axis);
  void output(const std::string& name, const Value& value, const Type& type);
  Value op(const std::string& type, const Values& inputs, const Attributes& attributes = {});
  /// Gives the last op one more result.
  Value next_result();
  /// Gives the last op an attribute that is a list of strings.
  void set_texts(const std::string& name, const std::vector<std::string>& texts);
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
