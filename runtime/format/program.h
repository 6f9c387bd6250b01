#pragma once

#include <string>
#include <vector>

#include "runtime/base/attributes.h"
#include "runtime/base/file.h"
#include "runtime/base/type.h"

namespace qatc::runtime {

constexpr uint32_t kFormatVersion = 3;
constexpr std::string_view kMagic = "QATC";
constexpr int32_t kNoOperand = -1;

/// One op of a program. It defines one value, which later instructions name by its index.
struct Instruction {
  std::string op;
  Activation activation = Activation::None;
  std::vector<int32_t> operands;
  Attributes attributes;
  Type type;
  Source source;

  bool operator==(const Instruction&) const = default;
};

/// What a .qatc file holds: instructions in the order in which they run. The last is "output".
using Program = std::vector<Instruction>;

/// Checks what holds for every op: operands come first, types are sane, constants match theirs.
void validate(const Program& program);

/// The name of each of the `count` operands of an output with these attributes.
std::vector<std::string> output_names(const Attributes& attributes, size_t count);

std::string serialize(const Program& program);
/// A file around a FlatBuffer: magic, version and checksum.
std::string with_header(std::string_view body);

/// Verifies the bytes of a .qatc file and reads them. The constants point into `file`.
Program deserialize(const Tensor& file);

Program load_program(const Path& path);

}  // namespace qatc::runtime
