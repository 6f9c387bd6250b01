// Keeps a signal from ending a program while it has a draft of a file.
#pragma once

namespace qatc {

/// From now on SIGTERM, SIGINT and SIGHUP wait for each Uninterrupted, and then do what they would
/// have. It is for a program's `main`: a library leaves signals to its host.
void let_termination_wait();

class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

}  // namespace qatc
