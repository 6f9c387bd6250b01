#include "runtime/format/program.h"

#include <xxhash.h>

#include <bit>
#include <cstring>
#include <sstream>

#include "runtime/format/bit_packing.h"
#include "runtime/format/program_generated.h"

namespace qatc::runtime {
namespace {

static_assert(std::endian::native == std::endian::little);

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

struct Header {
  char magic[4];
  uint32_t version;
  uint64_t checksum;
};
static_assert(sizeof(Header) == 16);

/// The seed is the first half of the header, so every byte of the file is covered.
uint64_t checksum(const Header& header, std::string_view body) {
  uint64_t seed = 0;
  std::memcpy(&seed, &header, sizeof seed);
  return XXH3_64bits_withSeed(body.data(), body.size(), seed);
}

struct ValueWriter {
  FlatBufferBuilder& out;

  Offset<void> operator()(int64_t value) const { return schema::CreateInt(out, value).Union(); }
  Offset<void> operator()(double value) const { return schema::CreateFloat(out, value).Union(); }
  Offset<void> operator()(const std::string& value) const {
    return schema::CreateText(out, out.CreateString(value)).Union();
  }
  Offset<void> operator()(const Ints& values) const {
    return schema::CreateIntsDirect(out, &values).Union();
  }
  Offset<void> operator()(const Tensor& tensor) const {
    if (out.GetSize() + tensor.bytes() > FLATBUFFERS_MAX_BUFFER_SIZE - (64 << 20)) {
      fail("the model is larger than the 2 GB that a .qatc file can hold");
    }
    const auto shape = out.CreateVector(tensor.shape());
    const int bits = tensor.dtype() == DType::I8 ? bits_needed(tensor.values<int8_t>()) % 8 : 0;
    const auto data =
        bits ? aligned(pack_bits(tensor.values<int8_t>(), bits))
             : aligned({as<uint8_t>(tensor.data()), static_cast<size_t>(tensor.bytes())});
    return schema::CreateTensor(out, static_cast<uint8_t>(tensor.dtype()), shape, data, bits)
        .Union();
  }

  Offset<flatbuffers::Vector<uint8_t>> aligned(std::span<const uint8_t> bytes) const {
    out.ForceVectorAlignment(bytes.size(), 1, 16);
    return out.CreateVector(bytes.data(), bytes.size());
  }
};

Offset<schema::Instruction> write(FlatBufferBuilder& out, const Instruction& instruction) {
  std::vector<Offset<schema::Attribute>> attributes;
  for (const auto& [name, value] : instruction.attributes) {
    const auto stored = std::visit(ValueWriter{out}, value);
    const auto kind = static_cast<schema::Value>(value.index() + 1);  // The orders agree.
    attributes.push_back(schema::CreateAttribute(out, out.CreateSharedString(name), kind, stored));
  }
  Offset<schema::Quantization> quantization;
  if (const auto& q = instruction.type.quantization) {
    quantization = schema::CreateQuantizationDirect(out, &q->scales, q->zero_point, q->bits);
  }
  const auto type = schema::CreateTypeDirect(out, static_cast<uint8_t>(instruction.type.dtype),
                                             &instruction.type.shape, quantization);
  std::vector<Offset<flatbuffers::String>> modules;
  modules.reserve(instruction.source.modules.size());
  for (const std::string& path : instruction.source.modules) {
    modules.push_back(out.CreateSharedString(path));
  }
  return schema::CreateInstructionDirect(
      out, instruction.name().c_str(), static_cast<uint8_t>(instruction.activation),
      &instruction.operands, &attributes, type, &modules, instruction.source.line.c_str());
}

/// The verifier holds a vector's length to its alignment, but not its elements.
template <class T>
std::vector<T> read(const flatbuffers::Vector<T>* stored) {
  std::vector<T> values(stored->size());
  if (!values.empty()) std::memcpy(values.data(), stored->Data(), values.size() * sizeof(T));
  return values;
}

template <class Enum>
Enum read_enum(uint8_t number, Enum last) {
  if (number > static_cast<uint8_t>(last)) fail("it has an unknown type or activation");
  return static_cast<Enum>(number);
}

Tensor read_packed(const schema::Tensor& stored) {
  const Shape shape = read(stored.shape());
  if (stored.dtype() != static_cast<uint8_t>(DType::I8) || stored.bits() >= 8 ||
      packed_bytes(element_count(shape), stored.bits()) != stored.data()->size()) {
    fail("a tensor's bits do not fit its type and shape");
  }
  Tensor tensor(DType::I8, shape);
  unpack_bits({stored.data()->Data(), stored.data()->size()}, stored.bits(),
              tensor.values<int8_t>());
  return tensor;
}

/// The bytes of a file, which its tensors keep alive.
struct File {
  Tensor bytes;
  bool is_own;  ///< Nobody else reads it, so a tensor's pages can go when that tensor does.
};

Tensor read(const schema::Tensor& stored, const File& file) {
  const int64_t offset = stored.data()->Data() - as<uint8_t>(file.bytes.data());
  const Buffer data(file.bytes.data() + offset,
                    [file, size = stored.data()->size()](std::byte* start) {
                      if (file.is_own) discard(start, size);
                    });
  if (stored.bits() != 0) return read_packed(stored);
  Tensor tensor(read_enum(stored.dtype(), DType::C64), read(stored.shape()), data);
  // FlatBuffers does not align an empty vector.
  const bool is_aligned = offset % size_of(tensor.dtype()) == 0 || tensor.size() == 0;
  if (tensor.bytes() != stored.data()->size() || !is_aligned)
    fail("a tensor's bytes do not fit its shape");
  return tensor.size() == 0 ? Tensor(tensor.dtype(), tensor.shape()) : tensor;
}

Attribute read(const schema::Attribute& stored, const File& file) {
  if (const auto* value = stored.value_as_Int()) return value->value();
  if (const auto* value = stored.value_as_Float()) return value->value();
  if (const auto* value = stored.value_as_Text()) return value->value()->str();
  if (const auto* value = stored.value_as_Ints()) return read(value->values());
  if (const auto* value = stored.value_as_Tensor()) return read(*value, file);
  fail("it has an attribute of an unknown kind");
}

Instruction read(const schema::Instruction& stored, const File& file) {
  Instruction instruction{
      .activation = read_enum(stored.activation(), Activation::Relu6),
      .operands = read(stored.operands()),
      .type = {read_enum(stored.type()->dtype(), DType::Size), read(stored.type()->shape())},
      .source = {.line = stored.line()->str()}};
  if (const auto* q = stored.type()->quantization()) {
    instruction.type.quantization = {read(q->scales()), q->zero_point(), q->bits()};
  }
  for (const auto* attribute : *stored.attributes()) {
    instruction.attributes.set(attribute->name()->str(), read(*attribute, file));
  }
  for (const auto* path : *stored.modules()) instruction.source.modules.push_back(path->str());
  const auto form = ops::Form::all().find(stored.op()->string_view());
  if (form == ops::Form::all().end() || form->second.activation != Activation::None)
    fail("{}: this runtime has no such op; upgrade qatc",
         describe(instruction.source, stored.op()->str()));
  instruction.op = form->second.op;
  instruction.quantized = form->second.quantized;
  return instruction;
}

}  // namespace

void validate(const Program& program) {
  if (program.empty() || program.back().op != Op::Output) fail("the program has no output");
  for (int32_t index = 0; const Instruction& instruction : program) {
    at_place(instruction.describe(), [&] {
      instruction.type.validate();
      if (instruction.type.is_per_token() && instruction.op != Op::Quantize)
        fail("it cannot give {}", to_string(instruction.type));
      for (const int32_t operand : instruction.operands) {
        if (operand < kNoOperand || operand >= index) fail("it uses a value before that exists");
      }
      if (instruction.op != Op::Constant) return;
      const auto& value = instruction.attributes.get(&attrs::Constant::value);
      if (value.dtype() != instruction.type.dtype || value.shape() != instruction.type.shape) {
        fail("its value is not of its type");
      }
    });
    ++index;
  }
}

std::vector<std::string> output_names(const Attributes& attributes, size_t count) {
  std::istringstream lines(attributes.get(&attrs::Output::names));
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) {
    if (!std::getline(lines, names[i])) names[i] = sformat("output{}", i);
  }
  return names;
}

std::string serialize(const Program& program) {
  FlatBufferBuilder out;
  out.ForceDefaults(true);  // Or -0.0 would come back as 0.0.
  std::vector<Offset<schema::Instruction>> instructions;
  for (const Instruction& instruction : program) instructions.push_back(write(out, instruction));
  out.Finish(schema::CreateProgramDirect(out, &instructions));
  return with_header({reinterpret_cast<char*>(out.GetBufferPointer()), out.GetSize()});
}

std::string with_header(std::string_view body) {
  Header header{.version = kFormatVersion};
  kMagic.copy(header.magic, sizeof header.magic);
  header.checksum = checksum(header, body);
  return std::string(reinterpret_cast<char*>(&header), sizeof header).append(body);
}

Program deserialize(const Tensor& file, bool takes_file) {
  const std::string_view bytes = as_text(file);
  if (!bytes.starts_with(kMagic)) fail("it is no .qatc file; `qatc quantize` makes one");
  Header header{};
  std::memcpy(&header, bytes.data(), std::min(sizeof header, bytes.size()));
  const std::string_view body = bytes.substr(std::min(sizeof header, bytes.size()));
  if (body.empty() || header.checksum != checksum(header, body)) {
    fail("it is damaged or truncated (its checksum is wrong); copy it or quantize it again");
  }
  if (header.version > kFormatVersion) {
    fail("it has format version {}, and this qatc reads up to {}; upgrade qatc", header.version,
         kFormatVersion);
  }
  const auto* start = reinterpret_cast<const uint8_t*>(body.data());
  if (body.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("it is larger than 2 GB");
  flatbuffers::Verifier verifier(start, body.size());
  if (!schema::VerifyProgramBuffer(verifier)) fail("it is malformed; quantize the model again");

  Program program;
  for (const auto* stored : *schema::GetProgram(start)->instructions()) {
    program.push_back(read(*stored, {file, takes_file}));
  }
  validate(program);
  return program;
}

Program load_program(const Path& path) {
  require_readable(path);
  if (std::filesystem::file_size(path) >= FLATBUFFERS_MAX_BUFFER_SIZE) {
    fail("{} is larger than the 2 GB that a .qatc file can be; copy it again", path.string());
  }
  const Tensor file = read_file(path);
  return at_place(path.string(), [&] { return deserialize(file, /*takes_file=*/true); });
}

}  // namespace qatc::runtime
