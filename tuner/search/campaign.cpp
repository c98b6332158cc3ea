#include "tuner/search/campaign.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "core/scratch_limit.h"
#include "runtime/selection.h"
#include "tuner/search/cover.h"

namespace attune {
namespace {

// The rest of the budget is for the races, and for checking the winners at full size.
constexpr double kSearchShareOfBudget = 0.8;
// A GPU takes a while to set up a Shape, and the simulator to make an estimate.
constexpr size_t kMostMeasuredAtOnce = 32, kMostEstimatedAtOnce = 4;
constexpr size_t kLeastKernelsAtOnce = 4;
// A Shape this far from another counts for 1/e as much in what it advises, and no advice for this much.
constexpr double kAdviceDistance = 3, kWeightOfNoAdvice = 0.05;
constexpr double kSureErrors = 2;
constexpr double kUnlimitedSeconds = 1e9;

}  // namespace

Campaign::Campaign(Job job, const Run& device, int compilers)
    : job_(std::move(job)),
      history_(job_, device),
      likeness_(job_.kernels),
      is_repeatable_(device.source == Source::kEstimated),
      compilers_(compilers),
      states_(job_.kernels.size(), compilers > 0 ? Code::kAbsent : Code::kUnusable) {
  for (int kernel = 0; kernel < std::ssize(states_); ++kernel) {
    if (!has_code(job_.kernels[kernel])) continue;
    states_[kernel] = history_.passed(kernel)   ? Code::kSound
                      : history_.failed(kernel) ? Code::kUnusable
                                                : Code::kUnchecked;
  }
  const Search enough = job_.options.exhaustive ? Search::kExhaustive : Search::kFinished;
  for (int task = 0; task < std::ssize(job_.tasks); ++task) {
    Lane& lane = lanes_.emplace_back(Lane{.task = task});
    lane.has_news = job_.options.retune || !history_.incumbent(task_of(lane));
    if (lane.has_news) continue;
    lane.reached = history_.searched(task_of(lane));
    if (lane.reached >= enough) lane.phase = Phase::kAlreadyTuned;
  }
}

// The first that has not failed.
std::optional<int> Campaign::baseline_kernel(const Lane& lane) const {
  const std::vector<int>& kernels = task_of(lane).kernels;
  const auto first =
      std::ranges::find_if(kernels, [&](int kernel) { return states_[kernel] != Code::kUnusable; });
  return first == kernels.end() ? std::nullopt : std::optional(*first);
}

void Campaign::start(Lane& lane) {
  Task task = task_of(lane);
  task.remove_kernels([&](int kernel) { return states_[kernel] == Code::kUnusable; });
  ShapeSearch& search = lane.search.emplace(history_.search_space(task), likeness_, job_.options.exhaustive);
  lane.estimates_us.clear();
  if (job_.options.retune) return;
  double screened_at = 0, won_at = 0;
  for (const auto& [candidate, row] : history_.timed(task, search.space().baseline())) {
    const TimingNote note = timing_note(*row);
    search.learn(candidate, note.over_baseline, row->spread);
    lane.stored_digests[candidate.kernel] = row->code_digest;
    if (is_repeatable_) lane.estimates_us[candidate] = row->median_us;
    double& latest = row->status == Status::kVerified || row->baseline ? won_at : screened_at;
    latest = std::max(latest, note.seconds);
  }
  earlier_seconds_ = std::max({earlier_seconds_, screened_at, won_at});
  // A run that was interrupted leaves times that no race has followed.
  lane.has_news |= screened_at > won_at;
}

Advice Campaign::advice_for(const Lane& lane) const {
  Advice advice{.is_built = [this](int kernel) { return states_[kernel] != Code::kAbsent; }};
  std::vector<double> sums(job_.kernels.size()), weights(job_.kernels.size(), kWeightOfNoAdvice);
  for (const Lane& other : lanes_) {
    if (&other == &lane || !other.search || task_of(other).problem != task_of(lane).problem) continue;
    advice.leaders.insert(other.search->leader().kernel);
    const double weight = other.search->share_timed() *
                          std::exp(-distance(task_of(other).shape, task_of(lane).shape) / kAdviceDistance);
    for (const auto& [kernel, time] : other.search->findings()) {
      sums[kernel] += weight * time;
      weights[kernel] += weight;
    }
  }
  for (int kernel : task_of(lane).kernels) advice.times[kernel] = sums[kernel] / weights[kernel];
  return advice;
}

// Together the searches keep every compiler busy.
void Campaign::choose_kernels(Lane& lane) {
  const auto is_active = [&](const Lane& one) { return is_searching(one) && !one.search->wanted().empty(); };
  const size_t share = compilers_ / std::max<size_t>(std::ranges::count_if(lanes_, is_active), 1);
  lane.search->choose(lane.phase == Phase::kSearching ? std::max(share, kLeastKernelsAtOnce) : 0,
                      advice_for(lane));
}

void Campaign::advance(double seconds) {
  if (!searches_ended_ && !job_.options.exhaustive &&
      seconds >= kSearchShareOfBudget * job_.options.budget_seconds)
    end_searches();
  std::vector<Lane*> started;
  for (Lane& lane : lanes_) {
    if (lane.search || lane.is_busy || lane.phase == Phase::kAbandoned) continue;
    const std::optional<int> baseline = baseline_kernel(lane);
    if (!baseline) {
      lane.phase = Phase::kAbandoned;
      abandoned_.push_back(lane.task);
    } else if (states_[*baseline] == Code::kSound) {
      start(*started.emplace_back(&lane));
    }
  }
  if (searches_ended_) return;
  for (Lane* lane : started) lane->search->choose(0, advice_for(*lane));
  const auto is_dormant = [&](const Lane& lane) {
    return lane.phase != Phase::kSearching || (lane.search && !lane.is_busy && lane.search->wanted().empty());
  };
  if (!std::ranges::all_of(lanes_, is_dormant)) return;
  // What the others have learnt since a search went dormant may wake it.
  for (Lane& lane : lanes_ | std::views::filter([&](const Lane& one) { return is_searching(one); }))
    choose_kernels(lane);
  if (std::ranges::all_of(lanes_, is_dormant)) end_searches();
}

void Campaign::end_searches() {
  searches_ended_ = true;
  for (Lane& lane : lanes_) {
    if (!is_searching(lane) || lane.is_busy || !lane.search->wanted().empty()) continue;
    choose_kernels(lane);
    const bool lacks_code = compilers_ == 0 && std::ranges::any_of(task_of(lane).kernels, [&](int kernel) {
                              return !has_code(job_.kernels[kernel]);
                            });
    if (!lane.search->wanted().empty() || lacks_code) continue;
    lane.reached = job_.options.exhaustive ? Search::kExhaustive : Search::kFinished;
    lane.has_news = true;
  }
}

// In the order in which the task needs them.
std::vector<int> Campaign::needed_kernels(const Lane& lane) const {
  if (lane.phase != Phase::kSearching) return {};
  std::vector<int> kernels;
  if (!lane.search) {
    if (const std::optional<int> baseline = baseline_kernel(lane)) kernels.push_back(*baseline);
    return kernels;
  }
  const auto add = [&](const Candidate& candidate) { kernels.push_back(candidate.kernel); };
  if (lane.search->space().incumbent) add(*lane.search->space().incumbent);
  if (!searches_ended_) std::ranges::for_each(lane.search->wanted(), add);
  // Stored rows can make a contender of a kernel that this run has not compiled.
  if (searches_ended_ && lane.has_news) std::ranges::for_each(lane.search->contenders({}), add);
  return kernels;
}

// A kernel in that state, and a task that needs it. Each task's first comes before any task's second.
std::optional<std::pair<int, int>> Campaign::first_needed(Code state) const {
  std::optional<std::pair<int, int>> first;
  size_t least_place = std::numeric_limits<size_t>::max();
  for (const Lane& lane : lanes_) {
    const std::vector<int> kernels = needed_kernels(lane);
    for (size_t place = 0; place < std::min(kernels.size(), least_place); ++place) {
      if (states_[kernels[place]] != state) continue;
      first = {kernels[place], lane.task};
      least_place = place;
    }
  }
  return first;
}

std::optional<int> Campaign::next_to_compile() {
  const auto needed = first_needed(Code::kAbsent);
  if (!needed) return std::nullopt;
  states_[needed->first] = Code::kCompiling;
  return needed->first;
}

void Campaign::on_built(int kernel, std::optional<Kernel> built) {
  // A task's first kernel is over the scratch limit only if all are.
  const auto has_better = [&](const Task& task) {
    return std::ranges::count(task.kernels, kernel) > 0 &&
           !exceeds_scratch_limit(job_.kernels[task.kernels.front()]);
  };
  if (!built || (exceeds_scratch_limit(*built) && std::ranges::any_of(job_.tasks, has_better)))
    return drop(kernel);
  job_.kernels[kernel] = std::move(*built);
  history_.on_built(kernel);
  if (history_.failed(kernel)) return drop(kernel);
  states_[kernel] = history_.passed(kernel) ? Code::kSound : Code::kUnchecked;
  for (Lane& lane : lanes_) {
    const auto stored = lane.stored_digests.find(kernel);
    if (!lane.search || stored == lane.stored_digests.end() || stored->second == history_.digest_of(kernel))
      continue;
    lane.search->forget(kernel);
    std::erase_if(lane.estimates_us, [&](const auto& estimate) { return estimate.first.kernel == kernel; });
  }
}

// A task that had settled on the kernel goes back to its race.
void Campaign::drop(int kernel) {
  states_[kernel] = Code::kUnusable;
  for (Lane& lane : lanes_) {
    if (!lane.search || lane.phase == Phase::kAbandoned ||
        std::ranges::count(task_of(lane).kernels, kernel) == 0)
      continue;
    const bool is_baseline = lane.search->space().baseline().kernel == kernel;
    const bool is_settled = lane.phase == Phase::kTuned || lane.phase == Phase::kAlreadyTuned;
    if (is_settled ? !history_.incumbent(task_of(lane))
                   : is_baseline || std::ranges::count(lane.options, kernel, &Candidate::kernel) > 0) {
      lane.phase = Phase::kSearching;
      lane.has_news = true;
    }
    if (is_baseline) {
      lane.search.reset();
    } else {
      lane.search->exclude(kernel);
      if (!searches_ended_) choose_kernels(lane);
    }
  }
}

Order Campaign::order_for(Lane& lane, Order::Kind kind, std::vector<Candidate> candidates,
                          double seconds) const {
  const double share = kind == Order::Kind::kScreen ? kSearchShareOfBudget : 1;
  Order order{
      .kind = kind,
      .task = lane.task,
      .candidates = std::move(candidates),
      .seconds = job_.options.exhaustive ? kUnlimitedSeconds : share * job_.options.budget_seconds - seconds,
      .best_over_baseline = *lane.search->over_baseline(lane.search->leader())};
  for (const Candidate& candidate : order.candidates)
    order.known_us.push_back(lane.estimates_us.contains(candidate) ? lane.estimates_us.at(candidate) : 0);
  lane.is_busy = true;
  lane.started_at = seconds;
  return order;
}

std::optional<Order> Campaign::next_order(double seconds) {
  advance(seconds);
  while (const auto needed = first_needed(Code::kUnchecked)) {
    const auto [kernel, task] = *needed;
    // Without the contract's default there is nothing to compare its bits with.
    const std::optional<int> standard = job_.tasks[task].contract_default;
    if (standard && history_.failed(*standard)) {
      drop(kernel);
      advance(seconds);
      continue;
    }
    states_[kernel] = Code::kChecking;
    return Order{.kind = Order::Kind::kCheck, .task = task, .candidates = {{kernel}}, .known_us = {0}};
  }
  return searches_ended_ ? next_final(seconds) : next_screening(seconds);
}

// Half of the time is shared evenly among the tasks, and half by weight.
std::optional<Order> Campaign::next_screening(double seconds) {
  double mean_weight = 0;
  for (const Task& task : job_.tasks) mean_weight += task.weight / static_cast<double>(job_.tasks.size());
  const auto is_ready = [&](const Candidate& candidate) { return states_[candidate.kernel] == Code::kSound; };
  const auto had = [&](const Lane& lane) { return lane.seconds / (mean_weight + task_of(lane).weight); };
  Lane* next = nullptr;
  for (Lane& lane : lanes_) {
    if (!is_searching(lane) || lane.is_busy || std::ranges::none_of(lane.search->wanted(), is_ready))
      continue;
    if (next == nullptr || had(lane) < had(*next)) next = &lane;
  }
  if (next == nullptr) return std::nullopt;
  std::vector candidates = {next->search->space().baseline()};
  std::ranges::copy(next->search->wanted() | std::views::filter(is_ready) |
                        std::views::take(is_repeatable_ ? kMostEstimatedAtOnce : kMostMeasuredAtOnce),
                    std::back_inserter(candidates));
  return order_for(*next, Order::Kind::kScreen, std::move(candidates), seconds);
}

// Those that a pack holds whatever else wins.
std::set<int> Campaign::held_kernels() const {
  std::set<int> held;
  for (const Lane& lane : lanes_) {
    if (!lane.search || lane.phase == Phase::kAbandoned) continue;
    held.insert(lane.search->space().baseline().kernel);
    if (lane.phase == Phase::kChosen || lane.phase == Phase::kTuned) held.insert(lane.options.front().kernel);
    const std::optional<Candidate>& incumbent = lane.search->space().incumbent;
    if (lane.phase == Phase::kAlreadyTuned && incumbent) held.insert(incumbent->kernel);
  }
  return held;
}

void Campaign::choose_winners() {
  std::vector<Lane*> raced;
  std::vector<std::vector<Candidate>> options;
  for (Lane& lane : lanes_) {
    if (lane.phase == Phase::kSearching) return;
    if (lane.phase == Phase::kRaced) options.push_back(raced.emplace_back(&lane)->options);
  }
  if (raced.empty()) return;
  for (size_t index = 0; const Candidate& winner : choose_as_set(options, held_kernels())) {
    raced[index]->options = {winner};
    raced[index++]->phase = Phase::kChosen;
  }
}

std::optional<Order> Campaign::next_final(double seconds) {
  for (Lane& lane : lanes_) {
    if (is_searching(lane) && !lane.is_busy && !lane.has_news) lane.phase = Phase::kAlreadyTuned;
  }
  choose_winners();
  for (Lane& lane : lanes_) {
    if (lane.phase == Phase::kChosen && !lane.is_busy)
      return order_for(lane, Order::Kind::kVerify, lane.options, seconds);
  }
  const auto is_settled = [&](int kernel) { return states_[kernel] >= Code::kSound; };
  const auto lane = std::ranges::find_if(lanes_, [&](const Lane& one) {
    return is_searching(one) && !one.is_busy && std::ranges::all_of(needed_kernels(one), is_settled);
  });
  if (lane == lanes_.end()) return std::nullopt;

  std::vector<Candidate> candidates;
  const auto enter = [&](const Candidate& candidate) {
    if (states_[candidate.kernel] == Code::kSound && std::ranges::count(candidates, candidate) == 0)
      candidates.push_back(candidate);
  };
  const SearchSpace& space = lane->search->space();
  enter(space.baseline());
  if (space.incumbent) enter(*space.incumbent);
  const size_t kept = candidates.size();
  std::set<int> shared = held_kernels();
  for (const Lane& other : lanes_) {
    if (other.search) shared.insert(other.search->leader().kernel);
  }
  std::ranges::for_each(lane->search->contenders(shared), enter);
  const auto left = std::ranges::count(lanes_, Phase::kSearching, &Lane::phase);
  Order order = order_for(*lane, Order::Kind::kRace, std::move(candidates), seconds);
  order.seconds /= 2.0 * static_cast<double>(left);
  order.kept = kept;
  return order;
}

std::vector<Measurement> Campaign::on_rows(const Order& order, std::vector<Measurement> rows,
                                           double seconds) {
  Lane& lane = lanes_[order.task];
  if (order.kind == Order::Kind::kCheck) {
    Code& state = states_[order.candidates.front().kernel];
    if (state == Code::kChecking)
      state = !rows.empty() && rows.front().status == Status::kChecked ? Code::kSound : Code::kUnchecked;
  } else {
    lane.is_busy = false;
    lane.seconds += seconds - lane.started_at;
  }
  if (rows.empty()) return {};
  if (is_failure(rows.front().status)) {
    history_.learn(rows.front());
    ++failed_kernels_;
    for (int kernel = 0; kernel < std::ssize(states_); ++kernel) {
      if (states_[kernel] != Code::kUnusable && history_.failed(kernel)) drop(kernel);
    }
    return rows;
  }
  if (order.kind == Order::Kind::kCheck) {
    history_.learn(rows.front());
    return rows;
  }
  // Another device may have seen one of the kernels fail meanwhile.
  const auto has_failed = [&](const Candidate& candidate) {
    return states_[candidate.kernel] == Code::kUnusable;
  };
  if (!lane.search || std::ranges::any_of(order.candidates, has_failed)) return {};
  if (order.kind == Order::Kind::kVerify)
    return lane.phase == Phase::kChosen ? on_verified(lane, rows.front()) : std::vector<Measurement>{};
  for (Measurement& row : rows) stamp(lane, row, seconds);
  if (order.kind == Order::Kind::kScreen) return on_screened(lane, order, std::move(rows));
  on_raced(lane, order, std::move(rows));
  return {};
}

void Campaign::stamp(const Lane& lane, Measurement& row, double seconds) const {
  TimingNote note = timing_note(row);
  note.baseline_id = history_.baseline_id(lane.search->space().baseline());
  note.seconds = earlier_seconds_ + seconds;
  row.detail = to_string(note);
}

std::vector<Measurement> Campaign::on_screened(Lane& lane, const Order& order,
                                               std::vector<Measurement> rows) {
  for (size_t index = 0; index < rows.size(); ++index) {
    lane.search->learn(order.candidates[index], timing_note(rows[index]).over_baseline, rows[index].spread);
    if (is_repeatable_) lane.estimates_us[order.candidates[index]] = rows[index].median_us;
  }
  lane.has_news = true;
  if (!searches_ended_) choose_kernels(lane);
  rows.erase(rows.begin());  // The baseline was only their yardstick.
  return rows;
}

void Campaign::on_raced(Lane& lane, const Order& order, std::vector<Measurement> rows) {
  const Task& task = task_of(lane);
  lane.raced.clear();
  for (size_t index = 0; index < rows.size(); ++index)
    lane.raced[order.candidates[index]] = std::move(rows[index]);
  const auto cost = [&](const Candidate& candidate) {
    return timing_note(lane.raced.at(candidate)).over_baseline *
           handicap(task.problem, task.shape, candidate.splits);
  };
  lane.options = order.candidates;
  std::ranges::sort(lane.options, {}, [&](const Candidate& one) { return std::pair(cost(one), one); });
  const Candidate best = lane.options.front();
  std::erase_if(lane.options,
                [&](const Candidate& candidate) { return cost(candidate) > kTie * cost(best); });

  // The earlier winner, or else the baseline, gives way only to a gain that their spread cannot explain.
  const Candidate holder = order.candidates[order.kept - 1];
  const Measurement &held = lane.raced.at(holder), &fastest = lane.raced.at(best);
  const double luck = 1 + kSureErrors * doubt(held.samples, held.spread, fastest.samples, fastest.spread);
  if (cost(holder) <= std::max(kTie, luck) * cost(best)) lane.options = {holder};
  const auto has_best_kernel = [&](const Candidate& one) {
    return one.kernel == lane.options.front().kernel;
  };
  lane.phase = std::ranges::all_of(lane.options, has_best_kernel) ? Phase::kChosen : Phase::kRaced;
  if (lane.phase == Phase::kChosen) lane.options.resize(1);
}

std::vector<Measurement> Campaign::on_verified(Lane& lane, const Measurement& verdict) {
  const SearchSpace& space = lane.search->space();
  lane.raced.at(space.baseline()).baseline = true;
  std::vector<Measurement> rows;
  for (const auto& [candidate, row] : lane.raced) {
    if (candidate != lane.options.front() && (row.baseline || candidate == space.incumbent))
      rows.push_back(row);
  }
  // The winner goes last, so that whoever has it has its baseline too.
  Measurement& winner = rows.emplace_back(lane.raced.at(lane.options.front()));
  TimingNote note = timing_note(winner);
  note.search = lane.reached;
  winner.detail = to_string(note);
  winner.status = Status::kVerified;
  winner.error = verdict.error;
  history_.learn(winner);
  lane.phase = Phase::kTuned;
  return rows;
}

bool Campaign::give_up(const Order& order) {
  if (order.kind == Order::Kind::kCheck) {
    drop(order.candidates.front().kernel);
    return false;
  }
  lanes_[order.task].is_busy = false;
  lanes_[order.task].phase = Phase::kAbandoned;
  return true;
}

double Campaign::share_done() const {
  double done = 0;
  for (const Lane& lane : lanes_) {
    if (lane.phase >= Phase::kTuned) {
      done += 1;
    } else if (lane.search) {
      done += kSearchShareOfBudget * (searches_ended_ ? 1 : lane.search->share_timed());
    }
  }
  return lanes_.empty() ? 1 : done / static_cast<double>(lanes_.size());
}

JobSummary Campaign::summary() const {
  const auto count = [&](Phase phase) {
    return static_cast<int>(std::ranges::count(lanes_, phase, &Lane::phase));
  };
  JobSummary summary{count(Phase::kTuned), count(Phase::kAlreadyTuned), count(Phase::kAbandoned),
                     failed_kernels_};
  for (const Lane& lane : lanes_) {
    if (lane.phase != Phase::kAbandoned && lane.reached == Search::kCutShort)
      summary.cut_short.push_back(lane.task);
  }
  return summary;
}

}  // namespace attune
