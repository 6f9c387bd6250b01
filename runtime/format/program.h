#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"
#include "runtime/ops/op.h"

namespace qatc::runtime {

using ops::Op;

constexpr uint32_t kFormatVersion = 4;
constexpr std::string_view kMagic = "QATC";
constexpr int32_t kNoOperand = -1;

/// One op of a program. It defines one value, which later instructions name by its index.
struct Instruction {
  Op op{};
  Activation activation = Activation::None;
  std::vector<int32_t> operands;
  Attributes attributes;
  Type type;
  Source source;
  bool quantized = false;  ///< The op's int8 form.

  /// As files spell the op and its form.
  std::string name() const { return ops::Form{op, quantized}.name(); }
  std::string describe() const { return qatc::describe(source, name()); }
  bool operator==(const Instruction&) const = default;
};

/// What a .qatc file holds: instructions in the order in which they run. The last is the output.
using Program = std::vector<Instruction>;

/// Checks what holds for every op: operands come first, types are sane, constants match theirs.
void validate(const Program& program);

/// The name of each of the `count` operands of an output with these attributes.
std::vector<std::string> output_names(const Attributes& attributes, size_t count);

std::string serialize(const Program& program);
/// A file around a FlatBuffer: magic, version and checksum.
std::string with_header(std::string_view body);

/// Verifies the bytes of a .qatc file and reads them. The constants point into `file`. If it
/// `takes_file`, the memory of each is given back once that constant is dropped.
Program deserialize(const Tensor& file, bool takes_file = false);

Program load_program(const Path& path);

}  // namespace qatc::runtime
