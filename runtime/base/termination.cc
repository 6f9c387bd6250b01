#include "runtime/base/termination.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace qatc {
namespace {

std::atomic<int> waited_for = 0;
std::atomic<int> pending = 0;

void end_if_due() {
  const int number = pending;
  if (number == 0 || waited_for > 0) return;
  static_cast<void>(std::signal(number, SIG_DFL));
  kill(getpid(), number);
}

void note(int number) {
  pending = number;
  end_if_due();
}

}  // namespace

void let_termination_wait() {
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    // One that is ignored stays so, as under nohup.
    if (std::signal(number, note) == SIG_IGN) static_cast<void>(std::signal(number, SIG_IGN));
  }
}

Uninterrupted::Uninterrupted() { ++waited_for; }

Uninterrupted::~Uninterrupted() {
  --waited_for;
  end_if_due();
}

}  // namespace qatc
