// Takes a Campaign to its end within this process, for tests and benchmarks of the search. Nothing is
// checked.
#pragma once

#include <functional>
#include <vector>

#include "tuner/search/campaign.h"

namespace attune {

struct OfflineDevice {
  Run run;
  std::function<double(const Task&, const Kernel&, int splits)> time_us;
  std::function<double()> seconds = [] { return 0.0; };  // That have gone of the budget.
};

// No kernel runs, so any bytes will do for its code.
inline Kernel with_made_up_code(Kernel kernel) {
  for (auto& [role, entry] : kernel.entries) entry.code = Code(to_string(kernel.problem) + kernel.schedule);
  return kernel;
}

// Returns the rows that a tuner would store.
inline std::vector<Measurement> run_offline(Campaign& campaign, const OfflineDevice& device) {
  const Job& job = campaign.job();
  std::vector<Measurement> stored;
  while (true) {
    const std::optional<Order> order = campaign.next_order(device.seconds());
    if (!order) {
      const std::optional<int> kernel = campaign.next_to_compile();
      if (!kernel) return stored;
      campaign.on_built(*kernel, with_made_up_code(job.kernels[*kernel]));
      continue;
    }
    const double deadline = device.seconds() + order->seconds;
    const Sampler sampler{
        [&](Candidate one) {
          return device.time_us(job.tasks[order->task], job.kernels[one.kernel], one.splits);
        },
        [&] { return device.seconds() < deadline; }, device.run.source == Source::kEstimated};
    const bool times = order->kind == Order::Kind::kScreen || order->kind == Order::Kind::kRace;
    const std::vector<Measurement> answer =
        times ? time_order(job, *order, device.run, sampler)
              : std::vector{row_for(device.run, job.kernels[order->candidates.front().kernel])};
    for (Measurement& row : campaign.on_rows(*order, answer, device.seconds()))
      stored.push_back(std::move(row));
  }
}

}  // namespace attune
