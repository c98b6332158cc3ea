#include "tuner/search/order.h"

#include <algorithm>
#include <limits>
#include <sstream>

#include "core/timing_note.h"
#include "tuner/search/search.h"

namespace attune {

std::string to_string(const Order& order) {
  std::ostringstream text;
  text.precision(std::numeric_limits<double>::max_digits10);
  text << static_cast<int>(order.kind) << ' ' << order.task << ' ' << order.seconds << ' '
       << order.best_over_baseline << ' ' << order.kept;
  for (size_t index = 0; const auto& [kernel, splits] : order.candidates)
    text << ' ' << kernel << ' ' << splits << ' ' << order.known_us.at(index++);
  return text.str();
}

Order parse_order(const std::string& text) {
  std::istringstream words(text);
  Order order;
  int kind = 0;
  words >> kind >> order.task >> order.seconds >> order.best_over_baseline >> order.kept;
  order.kind = static_cast<Order::Kind>(kind);
  for (Candidate candidate; words >> candidate.kernel >> candidate.splits;) {
    order.candidates.push_back(candidate);
    words >> order.known_us.emplace_back();
  }
  return order;
}

Measurement row_for(const Run& run, const Kernel& kernel) {
  return {.run = run,
          .problem = to_string(kernel.problem),
          .schedule = kernel.schedule,
          .code_digest = code_digest(kernel),
          .contract = kernel.contract};
}

Measurement row_for(const Job& job, const Run& run, int task, const Candidate& candidate) {
  Measurement row = row_for(run, job.kernels[candidate.kernel]);
  row.shape = to_string(job.tasks[task].shape);
  row.splits = candidate.splits;
  return row;
}

Measurement uncompiled_row(const Run& run, const Kernel& described, const std::string& failure) {
  Measurement row = row_for(run, described);
  row.code_digest.clear();
  row.status = Status::kUncompiled;
  row.detail = failure;
  return row;
}

std::vector<Measurement> time_order(const Job& job, const Order& order, const Run& run,
                                    const Sampler& sampler) {
  const Task& task = job.tasks[order.task];
  Sampler thrifty = sampler;
  thrifty.time_us = [&](Candidate candidate) {
    const double known_us =
        order.known_us[std::ranges::find(order.candidates, candidate) - order.candidates.begin()];
    return known_us > 0 ? known_us : sampler.time_us(candidate);
  };
  const auto handicap_of = [&](Candidate candidate) {
    return handicap(task.problem, task.shape, candidate.splits);
  };
  std::vector<Measurement> rows;
  for (const Trial& trial : order.kind == Order::Kind::kRace
                                ? race(order.candidates, order.kept, handicap_of, thrifty)
                                : screen(order.candidates, order.best_over_baseline, thrifty)) {
    Measurement& row = rows.emplace_back(row_for(job, run, order.task, trial.candidate));
    row.status = Status::kTimed;
    row.samples = static_cast<int>(trial.samples_us.size());
    row.median_us = trial.median_us();
    row.spread = trial.spread();
    row.detail = to_string(TimingNote{.over_baseline = trial.over_baseline});
  }
  return rows;
}

}  // namespace attune
