// The searches of all a Job's tasks: what to compile and what to run next, and which rows to store. It starts
// no process and reads no clock.
//
// The searches advance side by side, so that each learns from the others. When all have finished, or most of
// the budget has gone, each task races its contenders. The winners are chosen as a set, and verified.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tuner/search/history.h"
#include "tuner/search/order.h"

namespace attune {

struct JobSummary {
  int tuned = 0;
  int already_tuned = 0;
  int abandoned = 0;  // Tasks that got no winner. Each is named on standard error.
  int failed_kernels = 0;
  std::vector<int> cut_short;  // The tasks that have a winner, and whose search has not finished.
};

class Campaign {
 public:
  // With no `compilers`, the Job's kernels that have no code are left out.
  Campaign(Job job, const Run& device, int compilers);
  Campaign(const Campaign&) = delete;
  Campaign& operator=(const Campaign&) = delete;

  const Job& job() const { return job_; }

  // `seconds` have gone of the budget. These two give nothing while there is nothing to do but wait for what
  // they gave before. Once both, in this order, give nothing and nothing is awaited, the campaign is over.
  std::optional<Order> next_order(double seconds);
  std::optional<int> next_to_compile();

  // With no kernel if it did not compile.
  void on_built(int kernel, std::optional<Kernel> built);
  // `rows` are the order's own, or one that names a failure, or none if it is to be given again. Returns the
  // rows to store, which belong together.
  std::vector<Measurement> on_rows(const Order& order, std::vector<Measurement> rows, double seconds);
  // No kernel is to blame that the order could not be done. Returns whether its task is left with no winner.
  bool give_up(const Order& order);

  // The tasks that have run out of sound kernels since the last call.
  std::vector<int> take_abandoned() { return std::exchange(abandoned_, {}); }
  double share_done() const;
  JobSummary summary() const;

 private:
  enum class Code { kAbsent, kCompiling, kUnchecked, kChecking, kSound, kUnusable };
  enum class Phase { kSearching, kRaced, kChosen, kTuned, kAlreadyTuned, kAbandoned };

  // One task's progress.
  struct Lane {
    int task = 0;
    Phase phase = Phase::kSearching;
    std::optional<ShapeSearch> search;  // Once it has a baseline.
    bool is_busy = false;               // One of its orders is awaited.
    bool has_news = false;              // It needs a new winner: it has none, or has timed more since.
    Search reached = Search::kCutShort;
    double started_at = 0, seconds = 0;  // Of its last order, and of all.
    std::map<Candidate, double> estimates_us;
    std::map<int, std::string> stored_digests;  // Of the kernels whose times came from stored rows.
    std::map<Candidate, Measurement> raced;
    std::vector<Candidate> options;  // Equally good ones, the fastest first. When chosen, only the winner.
  };

  bool is_searching(const Lane& lane) const { return lane.phase == Phase::kSearching && lane.search; }
  const Task& task_of(const Lane& lane) const { return job_.tasks[lane.task]; }

  void drop(int kernel);
  std::optional<int> baseline_kernel(const Lane& lane) const;
  void start(Lane& lane);
  void choose_kernels(Lane& lane);
  Advice advice_for(const Lane& lane) const;
  void advance(double seconds);
  void end_searches();
  std::vector<int> needed_kernels(const Lane& lane) const;
  std::optional<std::pair<int, int>> first_needed(Code state) const;
  std::set<int> held_kernels() const;

  Order order_for(Lane& lane, Order::Kind kind, std::vector<Candidate> candidates, double seconds) const;
  std::optional<Order> next_screening(double seconds);
  std::optional<Order> next_final(double seconds);
  void choose_winners();

  void stamp(const Lane& lane, Measurement& row, double seconds) const;
  std::vector<Measurement> on_screened(Lane& lane, const Order& order, std::vector<Measurement> rows);
  void on_raced(Lane& lane, const Order& order, std::vector<Measurement> rows);
  std::vector<Measurement> on_verified(Lane& lane, const Measurement& verdict);

  Job job_;
  History history_;
  Likeness likeness_;
  bool is_repeatable_;
  int compilers_;
  std::vector<Code> states_;
  std::deque<Lane> lanes_;
  bool searches_ended_ = false;
  double earlier_seconds_ = 0;  // Of the runs that this one resumes.
  int failed_kernels_ = 0;
  std::vector<int> abandoned_;
};

}  // namespace attune
