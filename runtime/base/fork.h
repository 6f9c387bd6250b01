// A child of fork() has one thread, and a copy of whatever the others were in the middle of. So the
// runtime changes shared state only behind a gate, which fork() waits for and then holds shut.
#pragma once

#include <cstdint>
#include <mutex>

namespace qatc {

/// While one lives, fork() waits. They may nest. Nothing may call the host under one, since the
/// thread that forks may hold a lock of the host's, such as Python's.
class ForkGate {
 public:
  ForkGate() { enter(); }
  ForkGate(const ForkGate&) = delete;
  ~ForkGate() { leave(); }

  static void enter();
  static void leave();
};

/// A mutex that no child of fork() finds locked.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGate::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGate::leave();
  }

 private:
  std::mutex mutex_;
};

/// It is one more in each child.
uint32_t fork_generation();

}  // namespace qatc
