#include "tools/shared_flags.h"

#include <llvm/ADT/StringExtras.h>

#include "compiler/frontend/file_kind.h"
#include "qatc/calibrate.h"
#include "qatc/config_file.h"
#include "runtime/kernels/isa.h"

namespace qatc::tools {

namespace fs = std::filesystem;

void QuantizationFlags::declare(const Flags& all) {
  const Flags flags = all.group("QUANTIZATION");
  flags.add("--weight-bits", weight_bits_, "From 2 to 8 (default 8)").within(2, 8);
  flags.add("--activation-bits", activation_bits_, "From 2 to 8 (default 8)").within(2, 8);
  flags
      .add("--activations", activations_,
           "static: ranges are found beforehand. per-token: at run time, which is the default for "
           "the layers of a transformer in calibration")
      .one_of({"default", "static", "per-token"});
  flags
      .add("--observer", observer_,
           "How ranges are found. Calibration: histogram (default), percentile, min_max, "
           "moving_average. "
           "Training: moving_average (default), learned (default below 8 bits), min_max")
      .one_of({"histogram", "percentile", "min_max", "moving_average", "learned"});
  flags.add("--per-tensor-weights", per_tensor_, "One scale for each layer, not for each channel");
  flags.add("--power-of-two-scales", power_of_two_, "So that every requantization is a shift");
  flags.add("--symmetric", symmetric_,
            "Activations have their zero point in the middle, as TensorRT needs");
  flags
      .add("--keep-float", keep_float_,
           "Modules to leave in float, as in 'layer4.*'; may be repeated")
      .value_name("GLOB");
  flags.add("--outputs", outputs_, "End the model at what these modules return")
      .value_name("MODULE,...")
      .list(1, 1000);
  flags.add("--config", config_, "Settings, and rules by module or op").value_name("FILE.json");
}

QConfigMapping QuantizationFlags::mapping(Activations activations) const {
  const auto adjust = [&](QConfig& config) {
    if (weight_bits_) config.weight_bits = static_cast<int>(weight_bits_);
    if (activation_bits_) config.activation_bits = static_cast<int>(activation_bits_);
    if (!activations_.empty()) config.activations = parse_activations(activations_);
    if (config.activations == Activations::Default) config.activations = activations;
    if (!observer_.empty()) config.observer = parse_observer(observer_);
    if (per_tensor_) config.per_channel_weights = false;
    if (power_of_two_) config.power_of_two_scales = true;
    if (symmetric_) config.symmetric = true;
  };
  QConfig global;
  adjust(global);
  QConfigMapping mapping = config_.empty() ? QConfigMapping(global) : load_config(config_, adjust);
  if (!outputs_.empty()) mapping.set_outputs(outputs_);
  QConfig in_float = mapping.global();
  in_float.keep_float = true;
  for (const std::string& pattern : keep_float_) {
    if (pattern.empty()) throw UsageError("--keep-float needs a module's name");
    mapping.set_module_name(pattern, in_float);
  }
  return mapping;
}

void ImageFlags::declare(const Flags& all) {
  constexpr double kLargestSide = 16384;
  const Flags flags = all.group("IMAGES (resized, cropped, divided by 255, normalized)");
  flags
      .add("--preprocess", preset_,
           "Resize 256, crop 224, and ImageNet's mean and std; other flags override")
      .one_of({"imagenet"});
  const Flag resize = flags.add("--resize", given_.resize, "The shorter side, or height and width")
                          .value_name("N|H,W")
                          .list(1, 2)
                          .within(1, kLargestSide);
  flags.add("--letterbox", given_.letterbox, "Fit inside this size, and pad with grey")
      .value_name("N|H,W")
      .list(1, 2)
      .within(1, kLargestSide)
      .excludes(resize);
  flags.add("--crop", given_.crop, "Keep the centre")
      .value_name("N|H,W")
      .list(1, 2)
      .within(1, kLargestSide);
  flags.add("--mean", given_.mean, "Subtracted from values between 0 and 1")
      .value_name("X|R,G,B")
      .list(1, 4)
      .within(-1e6, 1e6);
  flags.add("--std", given_.std, "Then divides them")
      .value_name("X|R,G,B")
      .list(1, 4)
      .within(1e-6, 1e6);
}

data::Preprocess ImageFlags::preprocess() const {
  if (preset_.empty()) return given_;
  data::Preprocess how = given_;
  const data::Preprocess preset = data::Preprocess::imagenet();
  if (how.resize.empty() && how.letterbox.empty()) how.resize = preset.resize;
  if (how.crop.empty() && how.letterbox.empty()) how.crop = preset.crop;
  if (how.mean.empty()) how.mean = preset.mean;
  if (how.std.empty()) how.std = preset.std;
  return how;
}

void EngineFlags::declare(const Flags& flags) {
  std::vector<std::string> names;
  for (const runtime::Isa& isa : runtime::instruction_sets()) {
    if (isa.supported) names.emplace_back(isa.name);
  }
  flags.add("--threads", threads_, "Default: one for each CPU that qatc may use").within(1, 1024);
  flags.add("--isa", isa_, sformat("For .qatc: one of {} (default: the last)", join(names, ", ")))
      .one_of(names);
}

Runner EngineFlags::open(const Path& model, bool is_subject) const {
  if (is_subject && !isa_.empty() && !frontend::is_qatc_file(model))
    throw UsageError("--isa is for .qatc files");
  return Runner::open(model, options());
}

Flag ShapeFlags::declare(const Flags& flags) {
  return flags
      .add("--input-shape", shapes_,
           "Once for each input (default: the shape that the file knows). In full it is as in "
           "mask=1,128:bool")
      .value_name("N,C,H,W");
}

frontend::Example ShapeFlags::example(std::vector<data::InputSpec> specs) const {
  std::vector<Shape> shapes;
  for (const llvm::StringRef text : shapes_) {
    const auto [name, rest] =
        text.contains('=') ? text.split('=') : std::pair(llvm::StringRef(), text);
    const auto [extents, dtype] = rest.split(':');
    // Optional inputs may be skipped.
    while (!name.empty() && shapes.size() < specs.size() && specs[shapes.size()].name != name &&
           specs[shapes.size()].is_optional)
      specs.erase(specs.begin() + std::ssize(shapes));
    if (!name.empty() && (shapes.size() >= specs.size() || specs[shapes.size()].name != name))
      throw UsageError(sformat(
          "--input-shape: '{}' is no input of the model, or is out of their order", name.str()));
    if (!dtype.empty() && shapes.size() < specs.size()) {
      specs[shapes.size()].dtype = parse_dtype(dtype);
      if (specs[shapes.size()].dtype.value_or(DType::Size) == DType::Size)
        throw UsageError(
            sformat("--input-shape: '{}' is no type like float32, int64 or bool", dtype.str()));
    }
    Shape& shape = shapes.emplace_back();
    if (extents.empty() && !dtype.empty()) continue;
    for (const llvm::StringRef extent : llvm::split(extents, extents.contains('x') ? 'x' : ',')) {
      if (extent.trim().getAsInteger(10, shape.emplace_back()) || shape.back() < 0)
        throw UsageError(sformat("--input-shape: '{}' is no shape like 1,3,224,224", text.str()));
    }
  }
  frontend::Example example{blank_inputs(specs, shapes)};
  for (const data::InputSpec& spec : std::span(specs).first(example.inputs.size())) {
    example.names.push_back(spec.name);
    example.sample_axes.push_back(spec.sample_axis.value_or(attrs::Input::kNoSampleAxis));
  }
  return example;
}

void BatchFlag::declare(const Flags& flags) {
  flags.add("--batch-size", given_, "Samples at a time (default: 8, or what the model is fixed to)")
      .within(1, 1e6);
  // For the Python package. A group without a name is left out of the help.
  flags.group("").add("--saved-batches", as_saved_, "Keep the size of the saved batches");
}

void check_output(const Path& output, std::string_view extension,
                  std::initializer_list<Path> inputs) {
  if (output.extension() != extension)
    throw UsageError(sformat("the name of {} must end in {}", output.string(), extension));
  for (const Path& input : inputs) {
    if (std::error_code missing; fs::equivalent(input, output, missing)) {
      throw UsageError(
          sformat("{} is an input too, and would be lost; choose another name", output.string()));
    }
  }
  require_writable(output);
}

}  // namespace qatc::tools
