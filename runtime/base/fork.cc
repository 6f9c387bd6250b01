#include "runtime/base/fork.h"

#include <pthread.h>

#include <atomic>

namespace qatc {
namespace {

// Not std::shared_mutex: a child must make it anew.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
// Only a thread's outermost gate locks, so none waits for the gate while it holds a mutex.
thread_local int nesting = 0;
std::atomic<uint32_t> generation = 0;

void before_fork() { pthread_rwlock_wrlock(&gate); }
void in_parent() { pthread_rwlock_unlock(&gate); }
void in_child() {
  pthread_rwlock_init(&gate, nullptr);
  ++generation;
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

void ForkGate::enter() {
  if (nesting++ == 0) pthread_rwlock_rdlock(&gate);
}

void ForkGate::leave() {
  if (--nesting == 0) pthread_rwlock_unlock(&gate);
}

uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace qatc
