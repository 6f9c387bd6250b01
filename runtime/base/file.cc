#include "runtime/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "runtime/base/termination.h"

namespace qatc {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<FILE, Close>;

[[noreturn]] void fail_with_errno(std::string_view verb, const Path& path) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(errno));
}

}  // namespace

void require_readable(const Path& path) {
  if (access(path.c_str(), R_OK) != 0) fail_with_errno("read", path);
  if (!fs::is_regular_file(path)) {
    fail("cannot read {}: it is {}", path.string(),
         fs::is_directory(path) ? "a folder, not a file" : "not a regular file");
  }
}

Tensor read_file(const Path& path, int64_t most) {
  require_readable(path);
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_with_errno("read", path);
  Tensor bytes(DType::U8, {std::min(static_cast<int64_t>(fs::file_size(path)), most)});
  if (std::fread(bytes.data(), 1, bytes.size(), file.get()) != static_cast<size_t>(bytes.size())) {
    fail_with_errno("read", path);
  }
  return bytes;
}

void require_writable(const Path& path) {
  if (path.empty()) fail("cannot write a file without a name");
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    fail("cannot write {}: it is {}", path.string(),
         fs::is_directory(path) ? "a folder" : "not a regular file");
  }
  const Path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder)) {
    fail("cannot write {}: there is no folder {}", path.string(), path.parent_path().string());
  }
  if (access(folder.c_str(), W_OK) != 0) fail_with_errno("write", path);
}

void write_atomically(const Path& path, const std::function<void(const Path&)>& write) {
  require_writable(path);
  const Path target = fs::weakly_canonical(fs::absolute(path));  // A link keeps pointing at it.
  const Uninterrupted until_done;
  struct stat earlier{};
  const bool replaces = stat(target.c_str(), &earlier) == 0;
  const Path draft = target.parent_path() / sformat(".qatc-{:08x}.part", std::random_device()());
  // Exclusively, so that it is no link that someone has laid there.
  const int made =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (made < 0) fail_with_errno("write", path);
  close(made);
  try {
    write(draft);
    const File file(std::fopen(draft.c_str(), "rb"));
    if (!file) fail_with_errno("write", path);
    // Not every file system has owners and modes, and only some users may give a file away.
    if (replaces) {
      std::ignore = fchown(fileno(file.get()), earlier.st_uid, earlier.st_gid);
      fchmod(fileno(file.get()), earlier.st_mode & ACCESSPERMS);
    }
    if (fsync(fileno(file.get())) != 0 || rename(draft.c_str(), target.c_str()) != 0)
      fail_with_errno("write", path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void write_file(const Path& path, std::string_view bytes) {
  write_atomically(path, [&](const Path& draft) {
    const File file(std::fopen(draft.c_str(), "wb"));
    if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
        std::fflush(file.get()) != 0) {
      fail_with_errno("write", path);
    }
  });
}

}  // namespace qatc
