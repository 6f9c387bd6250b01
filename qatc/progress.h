#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace qatc {

/// A bar on stderr while it lives, if that is a terminal and the log is not quiet.
class Progress {
 public:
  Progress(const std::string& label, int64_t total);
  ~Progress();

  void advance(int64_t count, const std::string& note = "");

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
};

}  // namespace qatc
