// Turns a graph in its text form, on stdin, into the body of a .qatc file: a seed for the fuzzer.

#include <iostream>
#include <iterator>

#include "compiler/backend/program.h"
#include "compiler/ir/text.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main() {
  using namespace qatc;
  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  std::cout << runtime::serialize(backend::to_program(ir::parse(text)))
                   .substr(runtime::with_header("").size());
}
