#include "qatc/progress.h"

#include <unistd.h>

#include <chrono>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "compiler/support/log.h"
#include "runtime/base/error.h"

namespace qatc {

namespace option = indicators::option;
using Clock = std::chrono::steady_clock;

struct Progress::Bar {
  Bar(const std::string& label, int64_t count)
      : total(count),
        bar(option::BarWidth(20), option::PrefixText(label + " "), option::MaxProgress(count + 1),
            option::ShowElapsedTime(true), option::ShowRemainingTime(true),
            option::Stream(std::cerr)) {}

  int64_t total;
  indicators::ProgressBar bar;  // One step short of its end, at which it would start a new line.
  int64_t done = 0;
  Clock::time_point drawn;
};

Progress::Progress(const std::string& label, int64_t total) {
  if (isatty(STDERR_FILENO) && verbosity() != Verbosity::Quiet)
    bar_ = std::make_unique<Bar>(label, total);
  advance(0);
}

Progress::~Progress() {
  if (bar_) std::cerr << "\r\x1B[K" << std::flush;
}

void Progress::advance(int64_t count, const std::string& note) {
  if (!bar_) return;
  bar_->done += count;
  if (Clock::now() - bar_->drawn < std::chrono::milliseconds(100)) return;
  bar_->drawn = Clock::now();
  bar_->bar.set_option(option::PostfixText(sformat("{}/{} {}", bar_->done, bar_->total, note)));
  bar_->bar.set_progress(bar_->done);
}

}  // namespace qatc
