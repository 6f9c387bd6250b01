#include <iostream>
#include <iterator>

#include "compiler/ir/text.h"
#include "passes/pipelines.h"
#include "qatc/compile.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Opt final : public Command {
 public:
  Help help() const override {
    return {"opt",
            "Run passes on a graph in its text form",
            {"qatc opt block.ir --passes simplify,fuse",
             "qatc dump net.pt --full | qatc opt - --passes fuse,freeze-bn,fold-bn"}};
  }

  void declare(const Flags& flags) override {
    flags.add("FILE", file_, "A graph as `qatc dump` prints it, or - for stdin").required();
    flags.add("--passes", passes_, join(passes::pass_names(), ", "))
        .list(1, 1000)
        .one_of(passes::pass_names())
        .value_name("A,B");
    quantization_.declare(flags);
  }

  void run() const override {
    const std::string text = file_ == "-" ? std::string(std::istreambuf_iterator(std::cin), {})
                                          : std::string(as_text(read_file(file_)));
    ir::Graph graph = at_place(file_, [&] { return ir::parse(text); });
    warn_of_unused_effort(quantization_.mapping());
    passes::named_pipeline(passes_, quantization_.mapping()).run(graph);
    print(ir::print(graph));
  }

 private:
  std::string file_;
  std::vector<std::string> passes_;
  QuantizationFlags quantization_;
};

}  // namespace

std::unique_ptr<Command> opt_command() { return std::make_unique<Opt>(); }

}  // namespace qatc::tools
