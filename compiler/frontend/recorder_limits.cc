// The ops that a fixed graph cannot hold, or holds as they are in eval mode, and what to say of
// each.

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/frontend/recorder.h"
#include "compiler/support/names.h"

namespace qatc::frontend {

using c10::IValue;
using Values = std::vector<IValue>;

bool Recorder::refuse_write_to_state(const c10::FunctionSchema& schema, Variable& target) {
  if (std::exchange(target.root().is_kept_constant, false)) {
    warn(schema.name(),
         "it writes into a constant of the file, and each call of the int8 model starts from the "
         "stored value. If that is state, pass it in and return it");
  }
  const std::string& name = target.root().state_name;
  if (!name.empty() && !name.ends_with("num_batches_tracked")) {
    refuse(schema.name(), sformat("it changes '{}', and {}{}", name, kNoState,
                                  has_training_ops ? ", or save the model in eval mode" : ""));
  }
  return !name.empty();
}

bool Recorder::refuse_other_writes(const torch::jit::Node& node, const Values& arguments) {
  const c10::FunctionSchema& schema = node.schema();
  const Symbol* self = arguments.empty() ? nullptr : as_symbol(arguments[0]);
  for (size_t i = self && self->variable ? 1 : 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& formal = schema.arguments()[i];
    if (!formal.alias_info() || !formal.alias_info()->isWrite()) continue;
    refuse(schema.name(), formal.is_out()
                              ? "it writes into an `out=` argument; use the op's result instead"
                              : sformat("it changes its argument '{}'", formal.name()));
    return true;
  }
  const llvm::StringRef name = node.kind().toUnqualString();
  const auto has_own_layout = [&] {
    const at::Tensor& tensor = self->example.toTensor();
    return !tensor.is_contiguous() || tensor.storage().nbytes() != tensor.nbytes();
  };
  if (is_any_of(name, {"as_strided_", "resize_", "resize_as_", "set_"}) ||
      (name == "as_strided" && self && self->variable && has_own_layout())) {
    refuse(schema.name(),
           "it depends on how a tensor lies in memory; use views such as reshape and unfold");
    return true;
  }
  return false;
}

void Recorder::refuse_steering(const torch::jit::Node& node) {
  const bool is_condition = llvm::any_of(node.outputs(), [](const torch::jit::Value* output) {
    return output->type()->kind() == c10::TypeKind::BoolType;
  });
  refuse(node.kind().toQualString(),
         is_condition ? "a tensor's value steers the program; torch.where may do instead"
                      : "a tensor's value becomes a plain number, and so steers the program; "
                        "compute with the tensor instead");
}

void Recorder::refuse_random(const torch::jit::Node& node) {
  refuse(node.kind().toQualString(),
         sformat("it is random; pass the random values in{}",
                 has_training_ops ? ", or save the model in eval mode" : ""));
}

bool Recorder::switch_to_eval_mode(const c10::FunctionSchema& schema, Values& arguments) {
  const auto find = [&](std::initializer_list<const char*> names) -> IValue* {
    for (const char* name : names) {
      if (const auto index = schema.argumentIndexWithName(name)) return &arguments[*index];
    }
    return nullptr;
  };
  const auto is_on = [&](const IValue& value) {
    return !value.isNone() && specialize(value).toScalar().toDouble() != 0;
  };
  IValue* mode = find({"train", "training", "use_input_stats", "dropout_p"});
  IValue* mean = find({"running_mean"});
  if (!mode || (mean && mean->isNone())) return false;
  if (is_on(*mode) && !has_training_ops) {
    if (find({"use_input_stats"})) {  // Its running statistics are then written, and never read.
      *mean = *find({"running_var"}) = IValue();
      return true;
    }
    if (const IValue* share = find({"p", "dropout"}); !share || is_on(*share)) {
      warn(schema.name(), mean ? "it asks for the statistics of its batch even in eval mode, and "
                                 "gets its running ones"
                               : "it asks for dropout, or for other random values, even in eval "
                                 "mode; qatc leaves that out");
    }
  }
  *mode = find({"dropout_p"}) ? IValue(0.0) : IValue(false);
  return true;
}

bool Recorder::is_shaped_by_values(const torch::jit::Node& node, const Values& arguments) {
  const llvm::StringRef name = node.kind().toUnqualString();
  const auto decides = [&](size_t index) { return depends_on_data(arguments.at(index)); };
  if (name == "_pack_padded_sequence") {
    throw NotImportable(sformat(
        "{}: the lengths of packed sequences decide their shape, which a fixed graph cannot "
        "follow. "
        "Run the layer on the padded batch, and pick each sequence's last output by its length",
        describe(builder_.source, node.kind().toQualString())));
  }
  if (name == "index") {
    return any_symbol(arguments.at(1), [&](const Symbol& index) {
      const at::ScalarType type = index.example.toTensor().scalar_type();
      return index.variable && (type == at::kBool || type == at::kByte) &&
             builder_.depends_on_input(index.variable->read(builder_));
    });
  }
  if (is_any_of(name, {"masked_select", "_nested_tensor_from_mask"})) return decides(1);
  return (name.contains("unique") || is_any_of(name, {"argwhere", "nonzero", "nonzero_numpy"}) ||
          (name == "where" && arguments.size() == 1)) &&
         decides(0);
}

}  // namespace qatc::frontend
