#include "tuner/verify/dispatch.h"

#include <algorithm>
#include <vector>

#include "tuner/verify/stream.h"

namespace attune {

Dispatcher::Dispatcher(const Gpu& gpu, Dispatch dispatch) : gpu_(gpu), dispatch_(dispatch) {
  gpu.set_estimating(false);
  gpu.reverse_waves(scrambles());
}

// NOLINTNEXTLINE(bugprone-exception-escape): the controls cannot fail with these arguments.
Dispatcher::~Dispatcher() {
  gpu_.select_workgroups({});
  gpu_.reverse_waves(false);
}

void Dispatcher::run(const std::function<void(void* stream)>& enqueue) const {
  if (dispatch_ != Dispatch::kGraph) {
    enqueue(nullptr);
    return gpu_.synchronize();
  }
  const Stream stream(gpu_.device());
  const DriverObject graph = stream.capture([&] { enqueue(stream.handle()); });
  stream.replay(graph);
  stream.replay(graph);
  gpu_.synchronize();
}

// The workgroups are dealt out from the last, so that neighbours run in the reverse order.
void Dispatcher::in_shares(Grid grid, const std::function<void()>& enqueue) const {
  if (!scrambles()) return enqueue();
  constexpr uint32_t kShares = 5;
  const uint32_t count = grid.x * grid.y;
  std::vector<std::vector<WorkgroupId>> shares(std::min(count, kShares));
  for (uint32_t id = 0; id < count; ++id)
    shares[(count - 1 - id) % kShares].push_back({id % grid.x, id / grid.x});
  for (const auto& share : shares) {
    gpu_.select_workgroups(share);
    enqueue();
  }
}

}  // namespace attune
