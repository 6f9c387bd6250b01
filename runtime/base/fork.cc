#include "runtime/base/fork.h"

#include <pthread.h>

#include <atomic>

namespace qatc {
namespace {

// Not std::shared_mutex: POSIX lets a reader take this twice, and a child must make it anew.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<uint32_t> generation = 0;

void before_fork() { pthread_rwlock_wrlock(&gate); }
void in_parent() { pthread_rwlock_unlock(&gate); }
void in_child() {
  pthread_rwlock_init(&gate, nullptr);
  ++generation;
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

void ForkGate::enter() { pthread_rwlock_rdlock(&gate); }
void ForkGate::leave() { pthread_rwlock_unlock(&gate); }

uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace qatc
