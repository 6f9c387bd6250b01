#include "qatc/runner.h"

#include "compiler/eval/aten.h"
#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/program.h"

namespace qatc {
namespace {

data::InputSpec spec_of(const Attributes& attributes, const Type& type) {
  const auto input = attributes.as<attrs::Input>();
  data::InputSpec spec{input.name, type.dtype};
  spec.example = input.example;
  if (input.sample_axis != 0)
    spec.sample_axis = input.sample_axis > 0 ? std::optional(input.sample_axis) : std::nullopt;
  return spec;
}

/// The value that a `size::check` holds the first extent of the first input to.
std::optional<int64_t> fixed_batch(const ir::Graph& graph) {
  const ir::Node* first = graph.inputs().at(0);
  for (const ir::Node& node : graph) {
    if (!node.is(ir::Op::SizeCheck) || !node.input().is(ir::Op::SizeOf)) continue;
    const ir::Node* measured = &node.input().input();
    if (measured->is(ir::Op::Quantize) || measured->is(ir::Op::Observe) ||
        measured->is(ir::Op::FakeQuant))
      measured = &measured->input();
    if (measured == first && node.input().get(&attrs::Axis::axis) == 0)
      return node.get(&attrs::Size::value);
  }
  return std::nullopt;
}

}  // namespace

std::vector<data::InputSpec> input_specs(const ir::Graph& graph) {
  std::vector<data::InputSpec> specs;
  for (const ir::Node* input : graph.inputs())
    specs.push_back(spec_of(input->attributes(), input->type()));
  if (!specs.empty()) specs[0].fixed_batch = fixed_batch(graph);
  return specs;
}

std::vector<data::InputSpec> input_specs(const frontend::ModelFile& file) {
  if (frontend::is_prepared(file.module))
    return input_specs(frontend::import_prepared(file.module));
  std::vector<data::InputSpec> specs;
  for (const auto& [name, is_optional] : file.module.inputs())
    specs.push_back({.name = name, .is_optional = is_optional});
  for (size_t i = 0; i < std::min(specs.size(), file.traced_inputs.size()); ++i) {
    specs[i].dtype = file.traced_inputs[i].dtype;
    specs[i].example = file.traced_inputs[i].shape;
    specs[i].has_position = file.keyword_inputs < 2 || i + file.keyword_inputs < specs.size();
  }
  if (!specs.empty()) specs[0].fixed_batch = file.fixed_batch;
  return specs;
}

std::vector<Tensor> blank_inputs(const std::vector<data::InputSpec>& specs,
                                 std::span<const Shape> shapes) {
  const auto required =
      static_cast<size_t>(llvm::count_if(specs, std::not_fn(&data::InputSpec::is_optional)));
  if (!shapes.empty() && (shapes.size() < required || shapes.size() > specs.size()))
    fail("the model takes {} inputs; give --input-shape once for each", required);
  std::vector<Tensor> inputs;
  for (const data::InputSpec& spec :
       std::span(specs).first(shapes.empty() ? required : shapes.size())) {
    if (shapes.empty() && !spec.example) {
      fail("the file does not say what shape '{}' has; give it, as in --input-shape 1,3,224,224",
           spec.name);
    }
    inputs.emplace_back(spec.dtype.value_or(DType::F32),
                        shapes.empty() ? spec.example.value_or(Shape()) : shapes[inputs.size()]);
  }
  return inputs;
}

data::Consumer consumer_of(const frontend::ModelFile& file, std::optional<int64_t> batch_size) {
  return Runner(file.module, input_specs(file)).as_consumer(batch_size);
}

Runner Runner::open(const Path& path, const runtime::Options& options) {
  if (!frontend::is_qatc_file(path)) {
    eval::set_libtorch_threads(options.threads);
    const frontend::ModelFile file = frontend::load_model(path);
    file.module.train(false);
    return {file.module, input_specs(file)};
  }
  runtime::Program program = runtime::load_program(path);
  return at_place(path.string(), [&] { return of(std::move(program), options); });
}

Runner Runner::of(runtime::Program program, runtime::Options options) {
  eval::set_libtorch_threads(options.threads);
  std::vector<data::InputSpec> specs;
  for (const runtime::Instruction& instruction : program) {
    if (instruction.op == ir::Op::Input)
      specs.push_back(spec_of(instruction.attributes, instruction.type));
  }
  const auto is_check = [](const runtime::Instruction& each) {
    return each.op == ir::Op::SizeCheck;
  };
  if (llvm::any_of(program, is_check)) specs = input_specs(frontend::import_program(program));
  options.aten = &eval::aten_hook();
  return {runtime::Model(std::move(program), options), specs};
}

std::vector<Tensor> Runner::run(std::span<const Tensor> inputs,
                                std::span<const std::string> names) const {
  if (int8()) return int8()->run(inputs);
  return at_place(
      sformat("the model fails on an input of the shape {}", to_string(inputs[0].shape())),
      [&] { return std::get<eval::ScriptModule>(model_).forward(inputs, names); });
}

data::Consumer Runner::as_consumer(std::optional<int64_t> batch_size) const {
  const auto dry_run = [model = model_](std::span<const Tensor> inputs,
                                        std::span<const std::string> names) {
    const auto* int8 = std::get_if<runtime::Model>(&model);
    return int8 ? int8->run(inputs) : std::get<eval::ScriptModule>(model).dry_run(inputs, names);
  };
  data::Consumer consumer{inputs_, dry_run, batch_size};
  if (!int8()) consumer.options = std::get<eval::ScriptModule>(model_).options();
  return consumer;
}

int Runner::threads() const { return int8() ? int8()->threads() : eval::libtorch_threads(); }

}  // namespace qatc
