#include "core/interruption.h"

#include <csignal>

namespace attune {
namespace {

volatile std::sig_atomic_t pending_signal = 0;

}  // namespace

DeferredInterruption::DeferredInterruption() {
  for (int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action = {};
    action.sa_handler = [](int caught) { pending_signal = caught; };
    sigaction(number, &action, nullptr);
    deferred_.push_back(number);
  }
}

DeferredInterruption::~DeferredInterruption() {
  for (int number : deferred_) {
    std::signal(number, SIG_DFL);
    if (number == pending_signal) std::raise(number);
  }
}

bool is_interrupted() { return pending_signal != 0; }

}  // namespace attune
