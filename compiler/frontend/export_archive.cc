#include "compiler/frontend/export_archive.h"

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/api/module.h>

#include "compiler/eval/module_spec.h"
#include "compiler/frontend/export_graph.h"
#include "compiler/frontend/export_guards.h"
#include "compiler/support/log.h"

namespace qatc::frontend {
namespace {

using namespace export_schema;

/// Modules without state are there too, so that each can be named.
eval::ScriptModule module_tree(const Json& source,
                               const std::map<std::string, eval::StateEntry>& tensors) {
  eval::ModuleSpec spec{.class_name = "Exported"};
  for (const Json& input : source.at("signature").at("input_specs")) {
    const auto [kind, about] = alternative(input);
    if (kind == "parameter" || kind == "buffer")
      spec.state.push_back(tensors.at(about.at(kind + "_name")));
  }
  for (const Json& module : source.at("module_call_graph"))
    spec.modules.push_back(
        llvm::StringRef(module.at("fqn").get<std::string>()).split('@').first.str());
  return eval::build_module(spec);
}

}  // namespace

ModelFile load_export_archive(const ReadRecord& read, std::vector<std::string> input_names) {
  const Json program = parse(as_text(read(kExportedGraph)));
  const int major = program.at("schema_version").at("major");
  const int minor = program["schema_version"].at("minor");
  if (major != kMajor) {
    fail("it is in version {}.{} of torch.export's schema, and this qatc reads version {}; {}",
         major, minor, kMajor,
         major > kMajor ? "upgrade qatc" : "export it again with PyTorch 2.9 or later");
  }
  // PyTorch raises the minor version for compatible additions, and an unknown one is refused below.
  if (minor > kMinor) {
    log_warning(
        sformat("the archive is in version {}.{} of torch.export's schema, and this qatc "
                "knows up to {}.{}; upgrade qatc",
                major, minor, kMajor, kMinor));
  }
  const Json& source = program.at("graph_module");
  const auto tensors = read_tensors(read);
  ModelFile file{module_tree(source, tensors)};
  const torch::jit::Module& module = file.module.get();
  const auto [graph, inputs, updates_norms, drops_out] =
      write_exported_graph(program, module, tensors, std::move(input_names));
  file.traced_inputs = inputs;
  file.module.train(updates_norms);
  if (drops_out && !updates_norms)
    log_warning("the exported model asks for dropout, and qatc leaves that out");
  file.fixed_batch = fixed_batch(program);
  file.keyword_inputs = keyword_inputs(program);
  const c10::QualifiedName name(*module.type()->name(), "forward");
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(name, graph));
  return file;
}

}  // namespace qatc::frontend
