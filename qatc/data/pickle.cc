#include "qatc/data/pickle.h"

namespace qatc::data {
namespace {

/// The opcodes of the binary protocols, by what follows them.
struct Opcodes {
  std::string_view codes;
  enum : uint8_t { Skipped, Integer, String } argument;
  int64_t width;  ///< Of the argument, or of a string's length.
};

constexpr Opcodes kOpcodes[] = {
    {"(})]abestuNR0\x81\x85\x86\x87\x88\x89\x93\x94", Opcodes::Skipped, 0},
    {"\x80qh", Opcodes::Skipped, 1},
    {"rj", Opcodes::Skipped, 4},
    {"G\x95", Opcodes::Skipped, 8},
    {"K", Opcodes::Integer, 1},
    {"M", Opcodes::Integer, 2},
    {"J", Opcodes::Integer, 4},
    {"UC\x8C", Opcodes::String, 1},
    {"TBX", Opcodes::String, 4},
    {"\x8D\x8E\x96", Opcodes::String, 8},
};

}  // namespace

PickleScan scan_pickle(const Bytes& bytes) {
  PickleScan scan;
  std::string key;
  int64_t at = 0;
  const auto take = [&](int64_t count) { return bytes.text((at += count) - count, count); };
  for (char code = 0; (code = take(1)[0]) != '.';) {
    if (code == 'c') {  // A module and a name, a line each.
      for (int lines = 0; lines < 2;) lines += take(1) == "\n" ? 1 : 0;
      continue;
    }
    const auto* kind = std::ranges::find_if(kOpcodes, [&](const Opcodes& group) {
      return group.codes.find(code) != std::string_view::npos;
    });
    if (kind == std::end(kOpcodes)) fail("it is a pickle of something else than a CIFAR batch");
    const auto number = static_cast<int64_t>(to_integer(take(kind->width)));
    if (kind->argument == Opcodes::Integer) scan.integers[key].push_back(number);
    if (kind->argument != Opcodes::String) continue;
    const Bytes string = bytes.slice(at, number);
    at += number;
    key = number < 64 ? string.text(0, number) : "";
    if (!scan.longest_string || number > scan.longest_string->size()) scan.longest_string = string;
  }
  return scan;
}

}  // namespace qatc::data
