#include "simulator/timing/dispatch.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <queue>

namespace attune::sim {
namespace {

// At the power limit, a cycle with idle matrix pipes costs this share of one with busy pipes. It comes from a
// straight line through the four published pairs of pipe use and clock on an MI355X.
constexpr double kIdlePowerShare = 0.36;

// Queues grow before a resource is saturated, so the slowdown is a soft maximum of the limits.
double soft_maximum(double a, double b) {
  const auto fourth_power = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth_power(a) + fourth_power(b)));
}

// Bytes a cycle.
struct Traffic {
  double l2 = 0;
  double last_level = 0;
  double hbm = 0;
};

struct Interval {
  double cycles;
  Traffic traffic;
};

class Dispatcher {
 public:
  Dispatcher(const Chip& chip, int resident) : resident_(resident), units_(chip.compute_units) {}

  void enqueue(int die, const WorkgroupCost& cost) { waiting_[die].push_back(&cost); }

  // The launch, as the times between the ends of workgroups.
  std::vector<Interval> run() {
    for (int layer = 0; layer < resident_; ++layer) {
      for (size_t unit = 0; unit < units_.size(); ++unit) take_workgroup(unit);
    }
    for (size_t unit = 0; unit < units_.size(); ++unit) resume(unit);
    std::vector<Interval> intervals;
    while (!ends_.empty()) {
      const auto [time, unit] = ends_.top();
      ends_.pop();
      if (time > now_) intervals.push_back({time - now_, traffic_});
      now_ = time;
      std::vector<Running>& running = units_[unit].running;
      for (Running& workgroup : running) {
        workgroup.left -= (now_ - units_[unit].since) / workgroup.cycles;
        add_traffic(workgroup, -1);
      }
      const size_t ended =
          std::erase_if(running, [](const Running& workgroup) { return workgroup.left < 1e-6; });
      for (size_t i = 0; i < ended; ++i) take_workgroup(unit);
      resume(unit);
    }
    return intervals;
  }

 private:
  struct Running {
    const WorkgroupCost* cost;
    double left = 1;    // The share of its work.
    double cycles = 0;  // For all of its work, in the company that it has now.
  };

  struct Unit {
    std::vector<Running> running;
    double since = 0;
  };

  void take_workgroup(size_t unit) {
    std::deque<const WorkgroupCost*>& waiting = waiting_[unit % kDies];
    if (waiting.empty()) return;
    units_[unit].running.push_back({waiting.front()});
    waiting.pop_front();
  }

  void resume(size_t index) {
    Unit& unit = units_[index];
    if (unit.running.empty()) return;
    const double crowding = resident_ == 1 ? 0 : (unit.running.size() - 1.0) / (resident_ - 1);
    double first_end = HUGE_VAL;
    for (Running& workgroup : unit.running) {
      workgroup.cycles = std::lerp(workgroup.cost->cycles_alone, workgroup.cost->cycles_crowded, crowding);
      add_traffic(workgroup, 1);
      first_end = std::min(first_end, now_ + workgroup.left * workgroup.cycles);
    }
    unit.since = now_;
    ends_.emplace(first_end, index);
  }

  void add_traffic(const Running& workgroup, double sign) {
    const double rate = sign / workgroup.cycles;
    traffic_.l2 += rate * workgroup.cost->l2_bytes;
    traffic_.last_level += rate * workgroup.cost->last_level_bytes;
    traffic_.hbm += rate * workgroup.cost->hbm_bytes;
  }

  int resident_;
  std::vector<Unit> units_;
  std::array<std::deque<const WorkgroupCost*>, kDies> waiting_;
  std::priority_queue<std::pair<double, size_t>, std::vector<std::pair<double, size_t>>, std::greater<>>
      ends_;
  Traffic traffic_;
  double now_ = 0;
};

}  // namespace

ChipTime dispatch(const Launch& launch, const TimingConstants& constants, const Samples& samples,
                  const std::vector<WorkgroupCost>& costs, int resident) {
  const Chip& chip = launch.chip;
  Dispatcher dispatcher(chip, resident);
  double matrix_cycles = 0;
  double scale = 1;
  for_each_workgroup(launch, samples, [&](uint64_t position, size_t sample, double weight) {
    dispatcher.enqueue(position % kDies, costs[sample]);
    matrix_cycles += weight * costs[sample].matrix_cycles;
    scale = weight;
  });
  const std::vector<Interval> intervals = dispatcher.run();

  ChipTime time;
  for (const Interval& interval : intervals) time.cycles += scale * interval.cycles;
  time.matrix_use = matrix_cycles / (time.cycles * chip.compute_units * kSimdsPerComputeUnit);
  // The firmware sets the clock from the power drawn over many launches, so the launch's mean is what counts.
  time.power_stretch =
      std::max(1.0, constants.power_stretch * std::lerp(kIdlePowerShare, 1.0, time.matrix_use));

  const double terabytes_per_second = chip.peak_clock_mhz * 1e-6;  // Of one byte a cycle.
  double stretched_cycles = 0;
  for (const auto& [cycles, traffic] : intervals) {
    const double demand =
        terabytes_per_second * std::max({traffic.l2 / constants.l2_terabytes_per_second,
                                         traffic.last_level / constants.last_level_terabytes_per_second,
                                         traffic.hbm / constants.hbm_terabytes_per_second});
    stretched_cycles += scale * cycles * soft_maximum(time.power_stretch, demand);
  }
  time.bandwidth_stretch = stretched_cycles / (time.cycles * time.power_stretch);
  time.time_us = constants.launch_us + stretched_cycles / chip.peak_clock_mhz;
  return time;
}

}  // namespace attune::sim
