#include "tuner/search/history.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/digest.h"
#include "runtime/selection.h"
#include "tuner/search/ladders.h"

namespace attune {
namespace {

constexpr size_t kMostHints = 3;

}  // namespace

History::History(const Job& job, Run device)
    : job_(job), device_(std::move(device)), digests_(job.kernels.size()) {
  for (int kernel = 0; kernel < std::ssize(job.kernels); ++kernel) {
    by_schedule_.emplace(job.kernels[kernel].schedule, kernel);
    if (has_code(job.kernels[kernel])) on_built(kernel);
  }
  for (const Measurement& row : job.history) {
    learn(row);
    if (has_time(row.status) && is_own(row.run)) own_times_.emplace(row.shape, &row);
  }
}

void History::on_built(int kernel) { digests_[kernel] = code_digest(job_.kernels[kernel]); }

void History::learn(const Measurement& row) {
  if (row.run.arch != device_.arch || row.code_digest.empty()) return;
  if (is_failure(row.status)) failed_.insert(row.code_digest);
  // Passing in the simulator does not excuse a kernel from its check on a real GPU.
  if (row.status == Status::kChecked && row.run.source == device_.source) checked_.insert(row.code_digest);
  if (row.status == Status::kVerified) winners_.push_back({parse_shape(row.shape), row});
}

bool History::is_own(const Run& run) const {
  // An estimate's driver names the timing model and its constants, and another model may rank otherwise.
  if (run.source == Source::kEstimated && run.driver != device_.driver) return false;
  return run.arch == device_.arch && run.compute_units == device_.compute_units &&
         run.model == device_.model && run.source == device_.source;
}

std::optional<int> History::kernel_like(const Task& task, const Measurement& row) const {
  const auto [first, end] = by_schedule_.equal_range(row.schedule);
  for (const auto& [schedule, kernel] : std::ranges::subrange(first, end)) {
    if (!failed(kernel) && std::ranges::find(task.kernels, kernel) != task.kernels.end()) return kernel;
  }
  return std::nullopt;
}

std::optional<Candidate> History::as_current(const Task& task, const Winner& winner) const {
  if (winner.shape != task.shape || !is_own(winner.row.run) || winner.row.problem != to_string(task.problem))
    return std::nullopt;
  const auto kernel = kernel_like(task, winner.row);
  if (!kernel || !passed(*kernel) || digests_[*kernel] != winner.row.code_digest) return std::nullopt;
  return Candidate{*kernel, winner.row.splits};
}

std::optional<Candidate> History::incumbent(const Task& task) const {
  std::optional<Candidate> newest;
  for (const Winner& winner : winners_) {
    if (const auto candidate = as_current(task, winner)) newest = candidate;
  }
  return newest;
}

Search History::searched(const Task& task) const {
  Search furthest = Search::kCutShort;
  for (const Winner& winner : winners_) {
    if (as_current(task, winner)) furthest = std::max(furthest, timing_note(winner.row).search);
  }
  return furthest;
}

uint32_t History::baseline_id(const Candidate& baseline) const {
  constexpr int kHexDigits = 8, kHex = 16;
  return std::stoul(digest(digests_[baseline.kernel] + std::to_string(baseline.splits)).substr(0, kHexDigits),
                    nullptr, kHex);
}

std::vector<History::Timed> History::timed(const Task& task, const Candidate& baseline) const {
  const std::string problem = to_string(task.problem);
  const uint32_t id = baseline_id(baseline);
  std::vector<Timed> found;
  const auto [first, end] = own_times_.equal_range(to_string(task.shape));
  for (const auto& [shape, row] : std::ranges::subrange(first, end)) {
    const TimingNote note = timing_note(*row);
    if (row->problem != problem || note.baseline_id != id || note.over_baseline == 0) continue;
    const auto kernel = kernel_like(task, *row);
    if (kernel && (digests_[*kernel].empty() || digests_[*kernel] == row->code_digest) &&
        can_be_timed(job_.kernels[*kernel], task.shape, row->splits))
      found.push_back({{*kernel, row->splits}, row});
  }
  return found;
}

std::optional<Candidate> History::predecessor(const Task& task) const {
  const std::string problem = to_string(task.problem);
  std::map<std::tuple<bool, Source, bool>, Candidate> by_relevance;
  for (const Winner& winner : winners_) {
    if (winner.row.problem != problem || winner.shape != task.shape) continue;
    const Run& run = winner.row.run;
    const auto kernel = kernel_like(task, winner.row);
    if (kernel && can_be_timed(job_.kernels[*kernel], task.shape, winner.row.splits)) {
      by_relevance[{run.compute_units == device_.compute_units, run.source, is_own(run)}] = {
          *kernel, winner.row.splits};
    }
  }
  if (by_relevance.empty()) return std::nullopt;
  return by_relevance.rbegin()->second;
}

SearchSpace History::search_space(const Task& task) const {
  SearchSpace space{.all_kernels = job_.kernels,
                    .kernels = task.kernels,
                    .ranked = static_cast<size_t>(task.ranked),
                    .shape = task.shape,
                    .compute_units = device_.compute_units,
                    .incumbent = incumbent(task)};
  if (!space.incumbent) space.incumbent = predecessor(task);

  std::multimap<double, Candidate> by_distance;
  for (const Winner& winner : winners_) {
    const auto kernel = kernel_like(task, winner.row);
    const double apart = distance(winner.shape, task.shape);
    if (!kernel || std::isinf(apart)) continue;
    const int splits = apart == 0 ? winner.row.splits
                                  : adapt_splits(job_.kernels[*kernel], winner.shape, winner.row.splits,
                                                 task.shape, device_.compute_units);
    by_distance.emplace(apart, Candidate{*kernel, splits});
  }
  for (const auto& [apart, hint] : by_distance) {
    if (space.hints.size() == kMostHints) break;
    if (std::ranges::find(space.hints, hint) == space.hints.end()) space.hints.push_back(hint);
  }
  return space;
}

Pack History::pack() const {
  Pack pack;
  std::set<int> defaults;
  for (const Task& task : job_.tasks) {
    const auto winner = incumbent(task);
    if (!winner) continue;
    pack.tuned.push_back({pack.add(job_.kernels[winner->kernel]), device_.compute_units, task.shape,
                          winner->splits, device_.source == Source::kMeasured});
    const int baseline = *std::ranges::find_if(task.kernels, [&](int kernel) { return passed(kernel); });
    defaults.insert(pack.add(job_.kernels[baseline]));
  }
  pack.defaults.assign(defaults.begin(), defaults.end());
  return pack;
}

}  // namespace attune
