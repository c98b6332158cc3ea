// Worker processes that each hold a device, and take one order at a time. A process that faults or hangs is
// replaced. The tuner and `doctor --thorough` say what the orders are.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/measurement.h"
#include "core/process/child.h"
#include "tuner/measure/stopwatch.h"

namespace attune {

// To a worker, before an order: see Crew::tell_all.
inline constexpr char kNewsMessage = 'n';
// A worker answers each order with its rows, and then kDoneMessage.
inline constexpr char kRowMessage = 'r';
inline constexpr char kDoneMessage = 'd';
// From a worker: what to blame if it now dies or falls silent; empty if no kernel would be to blame.
inline constexpr char kSuspectMessage = 's';

class Crew {
 public:
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  virtual ~Crew() = default;

 protected:
  // How an order's process ended.
  struct Loss {
    Status status = Status::kFault;  // Or kHang.
    std::string cause;
    std::string suspect;
  };

  // A seat for each of `devices`, which may repeat. A suspect has `timeout_seconds` to answer.
  Crew(const std::vector<std::string>& devices, double timeout_seconds);

  // In a new process: serves orders until the supervisor goes away. A DeviceError blames the suspect.
  virtual void serve(const std::string& device, Channel& supervisor) = 0;
  // Nothing leaves the seat idle, until another's order has ended.
  virtual std::optional<Message> order_for(size_t seat) = 0;
  virtual void on_rows(size_t seat, const std::vector<std::string>& rows) = 0;
  virtual void on_loss(size_t seat, const Loss& loss) = 0;

  // Until every seat is idle.
  void work();

  // Each process that is already running hears of it before its next order.
  void tell_all(std::string news) { news_.push_back(std::move(news)); }

 private:
  // One device, and what its process is doing.
  struct Seat {
    std::string device;
    std::optional<Child> child;
    size_t news_told = 0;
    bool is_busy = false;
    std::vector<std::string> rows;
    std::string suspect;
    Stopwatch silence;
  };

  bool await_message();
  bool assign(size_t index);
  void listen(size_t index);
  void lose(size_t index, Status status, const std::string& cause);

  double timeout_seconds_;
  std::deque<Seat> seats_;
  std::vector<std::string> news_;
};

}  // namespace attune
