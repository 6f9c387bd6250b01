#include "qatc/data/bytes.h"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <system_error>
#include <vector>

namespace qatc::data {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

std::shared_ptr<FILE> own(FILE* file, std::string_view what) {
  if (!file) fail("cannot open {}: {}", what, last_error());
  return {file, [](FILE* open) { static_cast<void>(std::fclose(open)); }};
}

Bytes view_of(const std::shared_ptr<FILE>& file, int64_t size) {
  const auto read = [file](int64_t offset, std::span<char> out) {
    while (!out.empty()) {
      const ssize_t got = pread(fileno(file.get()), out.data(), out.size(), offset);
      if (got <= 0) fail("cannot read it: {}", got == 0 ? "it has shrunk" : last_error());
      offset += got;
      out = out.subspan(got);
    }
  };
  return {read, size};
}

Bytes gunzip(const Path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) fail("cannot open it: {}", last_error());
  Spill spill;
  std::vector<char> chunk(1 << 20);
  for (int got = 0; (got = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    spill.append(std::span(chunk).first(got));
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code != Z_OK)
    fail("it is {}; download it again", code == Z_BUF_ERROR ? "truncated" : "damaged");
  return spill.bytes();
}

}  // namespace

Bytes Bytes::of_file(const Path& path) {
  require_readable(path);
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  const Bytes bytes = view_of(own(std::fopen(path.c_str(), "rb"), path.string()), size);
  return bytes.starts_with("\x1F\x8B\x08") ? gunzip(path) : bytes;
}

void Bytes::require(int64_t offset, int64_t count) const {
  if (offset < 0 || count < 0 || count > size_ - offset)
    fail("it is truncated; copy or save it again");
}

void Bytes::read(int64_t offset, std::span<char> out) const {
  require(offset, std::ssize(out));
  reader_(offset, out);
}

std::string Bytes::text(int64_t offset, int64_t count) const {
  require(offset, count);
  std::string out(count, '\0');
  reader_(offset, out);
  return out;
}

Bytes Bytes::slice(int64_t offset, int64_t count) const {
  require(offset, count);
  return {[reader = reader_, offset](int64_t at, std::span<char> out) { reader(offset + at, out); },
          count};
}

Spill::Spill() {
  std::string name = std::filesystem::temp_directory_path() / "qatc-XXXXXX";
  const int descriptor = mkstemp(name.data());
  file_ = own(descriptor < 0 ? nullptr : fdopen(descriptor, "w+b"), "a temporary file");
  unlink(name.c_str());
}

void Spill::append(std::span<const char> data) {
  if (data.empty()) return;
  if (std::fwrite(data.data(), 1, data.size(), file_.get()) != data.size() ||
      std::fflush(file_.get()) != 0) {
    fail("cannot write a temporary file: {}; set TMPDIR to a folder with room", last_error());
  }
  size_ += std::ssize(data);
}

Bytes Spill::bytes() const { return view_of(file_, size_); }

uint64_t to_integer(std::string_view bytes, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

}  // namespace qatc::data
