#include <zip.h>

#include "qatc/data/formats.h"

namespace qatc::data {
namespace {

using Archive = std::shared_ptr<zip_t>;

Archive open_archive(const Path& path) {
  zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (!archive) fail("it is a truncated or damaged zip archive; copy or save it again");
  return {archive, zip_discard};
}

/// Reads an entry once, which checks its CRC. A compressed one is unpacked on the way, because
/// samples are read in any order.
Bytes open_entry(const Archive& archive, const zip_stat_t& entry) {
  const auto open = [&] {
    zip_file_t* file = zip_fopen_index(archive.get(), entry.index, 0);
    if (!file) fail("cannot read it: {}", zip_strerror(archive.get()));
    return std::shared_ptr<zip_file_t>(file, [archive](zip_file_t* done) { zip_fclose(done); });
  };
  std::optional<Spill> spill;
  if (entry.comp_method != ZIP_CM_STORE) spill.emplace();
  std::vector<char> chunk(1 << 20);
  const auto whole = open();
  while (const zip_int64_t got = zip_fread(whole.get(), chunk.data(), chunk.size())) {
    if (got < 0) fail("it is damaged ({}); copy or save it again", zip_file_strerror(whole.get()));
    if (spill) spill->append(std::span(chunk).first(got));
  }
  if (spill) return spill->bytes();
  const auto read = [file = open()](int64_t offset, std::span<char> out) {
    if (zip_fseek(file.get(), offset, SEEK_SET) != 0 ||
        zip_fread(file.get(), out.data(), out.size()) != std::ssize(out)) {
      fail("cannot read it: {}", zip_file_strerror(file.get()));
    }
  };
  return {read, static_cast<int64_t>(entry.size)};
}

std::vector<zip_stat_t> entries_of(const Archive& archive) {
  std::vector<zip_stat_t> entries(zip_get_num_entries(archive.get(), 0));
  for (zip_uint64_t index = 0; zip_stat_t& entry : entries) {
    if (zip_stat_index(archive.get(), index++, 0, &entry) != 0) fail("it is a damaged zip archive");
  }
  return entries;
}

}  // namespace

bool is_npz(const Path& path) {
  const Archive archive = open_archive(path);
  return std::ranges::none_of(entries_of(archive), [](const zip_stat_t& entry) {
    return std::string_view(entry.name).ends_with("data.pkl");
  });
}

Columns read_npz(const Path& path) {
  const Archive archive = open_archive(path);
  const std::vector<zip_stat_t> entries = entries_of(archive);
  Columns columns;
  for (const zip_stat_t& entry : entries) {
    const Path name = entry.name;
    if (name.extension() != ".npy" || name.filename().string().starts_with('.')) continue;
    // An array that cannot be read is an error only if it is used: there may be names or notes.
    Column column{name.stem(), -1};
    try {
      column = read_npy(column.name, open_entry(archive, entry));
    } catch (const Error& error) {
      column.read = [error](int64_t) -> Tensor { throw error; };
    }
    columns.push_back(std::move(column));
  }
  if (columns.empty() && !entries.empty())
    fail("it is a zip archive without NumPy arrays; unpack it first");
  return columns;
}

}  // namespace qatc::data
