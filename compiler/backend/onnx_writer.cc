#include "compiler/backend/onnx_writer.h"

#include <onnx/onnx_pb.h>

namespace qatc::backend {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

int32_t element_type(DType dtype) {
  constexpr std::array kTypes = {TensorProto::FLOAT, TensorProto::DOUBLE,    TensorProto::UINT8,
                                 TensorProto::INT8,  TensorProto::INT32,     TensorProto::INT64,
                                 TensorProto::BOOL,  TensorProto::COMPLEX64, TensorProto::INT64};
  return kTypes.at(static_cast<size_t>(dtype));
}

void fill(TensorProto& proto, const Tensor& tensor) {
  proto.set_data_type(element_type(tensor.dtype()));
  for (const int64_t extent : tensor.shape()) proto.add_dims(extent);
  proto.set_raw_data(as<char>(tensor.data()), tensor.bytes());
}

void describe(onnx::ValueInfoProto& info, const std::string& name, const Type& type,
              std::optional<int64_t> batch_axis) {
  info.set_name(name);
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(element_type(type.dtype));
  auto& shape = *tensor.mutable_shape();
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    auto& extent = *shape.add_dim();
    if (type.shape[axis] != kDynamic) {
      extent.set_dim_value(type.shape[axis]);
    } else {
      extent.set_dim_param(axis == batch_axis ? "batch" : sformat("{}_{}", name, axis));
    }
  }
}

struct AttributeWriter {
  AttributeProto& proto;

  void operator()(int64_t value) const {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value);
  }
  void operator()(double value) const {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(value));
  }
  void operator()(const std::string& value) const {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(value);
  }
  void operator()(const Ints& values) const {
    proto.set_type(AttributeProto::INTS);
    for (const int64_t value : values) proto.add_ints(value);
  }
  void operator()(const Tensor& value) const {
    proto.set_type(AttributeProto::TENSOR);
    fill(*proto.mutable_t(), value);
  }
};

}  // namespace

OnnxWriter::OnnxWriter() : model_(std::make_unique<onnx::ModelProto>()) {
  model_->set_ir_version(9);
  model_->add_opset_import()->set_version(19);
  model_->set_producer_name("qatc");
  model_->mutable_graph()->set_name("model");
}

OnnxWriter::~OnnxWriter() = default;

OnnxWriter::Value OnnxWriter::input(const std::string& name, const Type& type, int64_t batch_axis) {
  describe(*model_->mutable_graph()->add_input(), name, type, batch_axis);
  return name;
}

void OnnxWriter::output(const std::string& name, const Value& value, const Type& type) {
  auto& graph = *model_->mutable_graph();
  const auto is_taken = [&](const onnx::ValueInfoProto& port) { return port.name() == name; };
  if (std::ranges::any_of(graph.input(), is_taken) ||
      std::ranges::any_of(graph.output(), is_taken)) {
    return output(name + "_", value, type);
  }
  op("Identity", {value});
  graph.mutable_node(graph.node_size() - 1)->set_output(0, name);
  describe(*graph.add_output(), name, type, std::nullopt);
}

OnnxWriter::Value OnnxWriter::op(const std::string& type, const Values& inputs,
                                 const Attributes& attributes) {
  auto& node = *model_->mutable_graph()->add_node();
  node.set_op_type(type);
  node.set_name(sformat("{}/{}_{}", scope, type, count_++));
  node.add_output(node.name());
  for (const Value& input : inputs) node.add_input(input);
  for (const auto& [name, value] : attributes) {
    AttributeProto& proto = *node.add_attribute();
    proto.set_name(name);
    std::visit(AttributeWriter{proto}, value);
  }
  return node.name();
}

OnnxWriter::Value OnnxWriter::next_result() {
  auto& node = *model_->mutable_graph()->mutable_node()->rbegin();
  node.add_output(sformat("{}_{}", node.name(), node.output_size()));
  return *node.output().rbegin();
}

void OnnxWriter::set_texts(const std::string& name, const std::vector<std::string>& texts) {
  AttributeProto& proto = *model_->mutable_graph()->mutable_node()->rbegin()->add_attribute();
  proto.set_name(name);
  proto.set_type(AttributeProto::STRINGS);
  for (const std::string& text : texts) proto.add_strings(text);
}

OnnxWriter::Value OnnxWriter::cast(const Value& value, DType dtype) {
  return op("Cast", {value}, {{"to", int64_t{element_type(dtype)}}});
}

OnnxWriter::Value OnnxWriter::constant(const Tensor& value) {
  TensorProto& proto = *model_->mutable_graph()->add_initializer();
  proto.set_name(sformat("{}/constant_{}", scope, count_++));
  fill(proto, value);
  return proto.name();
}

std::string OnnxWriter::serialize() const {
  if (model_->ByteSizeLong() > INT32_MAX)
    fail("the model is larger than the 2 GB that an ONNX file can hold");
  return model_->SerializeAsString();
}

}  // namespace qatc::backend
