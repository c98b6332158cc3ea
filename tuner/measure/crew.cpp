#include "tuner/measure/crew.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <sstream>
#include <utility>

#include "core/interruption.h"
#include "runtime/device.h"

namespace attune {
namespace {

// From a worker, as its last message: the device failed, so the suspect is to blame.
constexpr char kDeviceErrorMessage = '!';
// While no kernel runs: a driver can be slow to start, and the host to make a large shape's inputs.
constexpr double kHostTimeoutSeconds = 600;
constexpr int kPollMilliseconds = 100;

bool is_crash(int signal) {
  return signal == SIGABRT || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE;
}

}  // namespace

Crew::Crew(const std::vector<std::string>& devices, double timeout_seconds)
    : timeout_seconds_(timeout_seconds) {
  for (const std::string& device : devices) seats_.emplace_back().device = device;
}

void Crew::work() {
  while (true) {
    // One seat's asking may change what there is for the others.
    for (bool assigned = true; std::exchange(assigned, false);) {
      for (size_t index = 0; index < seats_.size(); ++index)
        assigned |= !seats_[index].is_busy && assign(index);
    }
    if (std::ranges::none_of(seats_, &Seat::is_busy)) return;
    while (!await_message()) continue;
  }
}

// Returns whether an order has ended.
bool Crew::await_message() {
  std::vector<pollfd> descriptors;
  std::vector<size_t> busy;
  for (size_t index = 0; index < seats_.size(); ++index) {
    if (!seats_[index].is_busy) continue;
    descriptors.push_back({seats_[index].child->channel().descriptor(), POLLIN, 0});
    busy.push_back(index);
  }
  poll(descriptors.data(), descriptors.size(), kPollMilliseconds);
  if (is_interrupted()) throw Error("interrupted");
  for (size_t place = 0; size_t index : busy) {
    Seat& seat = seats_[index];
    if (descriptors[place++].revents != 0) {
      listen(index);
    } else if (seat.child->is_paused()) {
      seat.silence = {};
    } else if (const double limit = seat.suspect.empty() ? kHostTimeoutSeconds : timeout_seconds_;
               seat.silence.seconds() > limit) {
      std::ostringstream cause;
      cause << "no answer within " << limit << " s";
      lose(index, Status::kHang, cause.str());
    }
  }
  return std::ranges::count(seats_, true, &Seat::is_busy) < std::ssize(busy);
}

bool Crew::assign(size_t index) {
  const std::optional<Message> order = order_for(index);
  if (!order) return false;
  Seat& seat = seats_[index];
  if (!seat.child) {
    seat.child.emplace([&](Channel& parent) {
      try {
        serve(seat.device, parent);
      } catch (const DeviceError& error) {
        parent.send(kDeviceErrorMessage, error);
      }
    });
    seat.news_told = news_.size();
  }
  const Channel& channel = seat.child->channel();
  while (seat.news_told < news_.size()) channel.send(kNewsMessage, news_[seat.news_told++]);
  channel.send(order->kind, order->text);
  seat.is_busy = true;
  seat.rows.clear();
  seat.suspect.clear();
  seat.silence = {};
  return true;
}

void Crew::listen(size_t index) {
  Seat& seat = seats_[index];
  const auto message = seat.child->channel().receive();
  seat.silence = {};
  if (!message) {
    const int signal = seat.child->stop().signal;
    // Something else, such as the kernel's out-of-memory killer, may have ended it.
    if (!is_crash(signal)) seat.suspect.clear();
    lose(index, Status::kFault,
         std::string("the measuring process died: ") + (signal != 0 ? strsignal(signal) : "it exited"));
  } else if (message->kind == kRowMessage) {
    seat.rows.push_back(message->text);
  } else if (message->kind == kSuspectMessage) {
    seat.suspect = message->text;
  } else if (message->kind == kDoneMessage) {
    seat.is_busy = false;
    on_rows(index, seat.rows);
  } else {
    if (message->kind != kDeviceErrorMessage) seat.suspect.clear();
    lose(index, Status::kFault, message->text);
  }
}

void Crew::lose(size_t index, Status status, const std::string& cause) {
  Seat& seat = seats_[index];
  seat.child.reset();
  seat.is_busy = false;
  on_loss(index, {status, cause, seat.suspect});
}

}  // namespace attune
