// The ways in which a call's launches reach the device.
#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "tuner/verify/gpu.h"

namespace attune {

enum class Dispatch {
  kEager,
  kGraph,      // Captured, and replayed twice.
  kScrambled,  // The simulator runs the workgroups out of order, and their waves from the last.
};

constexpr std::array<std::string_view, 3> enum_names(Dispatch) { return {"eager", "graph", "scrambled"}; }

// It leaves the simulator running whole grids in order.
class Dispatcher {
 public:
  Dispatcher(const Gpu& gpu, Dispatch dispatch);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();  // NOLINT(bugprone-exception-escape)

  bool scrambles() const { return dispatch_ == Dispatch::kScrambled && gpu_.info().simulated; }

  // Has `enqueue` put the whole call on a stream, and waits for it.
  void run(const std::function<void(void* stream)>& enqueue) const;
  // Has `enqueue` make one launch: once, or if it scrambles, once for each share of the workgroups.
  void in_shares(Grid grid, const std::function<void()>& enqueue) const;

 private:
  const Gpu& gpu_;
  Dispatch dispatch_;
};

}  // namespace attune
