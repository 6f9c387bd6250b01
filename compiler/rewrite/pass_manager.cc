#include "compiler/rewrite/pass_manager.h"

#include "compiler/ir/verifier.h"
#include "compiler/support/log.h"

namespace qatc::rewrite {

bool PassManager::contains(std::string_view name) const {
  return std::ranges::find(passes_, name, &Pass::name) != passes_.end();
}

void PassManager::run(ir::Graph& graph, std::string_view last) const {
  for (const Pass& pass : passes_) {
    log_debug(sformat("pass {}", pass.name));
    pass.run(graph);
    graph.erase_dead_nodes();
    try {
      ir::verify(graph);
    } catch (const Error& error) {
      throw std::logic_error(sformat("the pass '{}' broke the graph: {}", pass.name, error.what()));
    }
    if (pass.name == last) return;
  }
}

}  // namespace qatc::rewrite
