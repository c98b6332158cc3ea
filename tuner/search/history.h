#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/pack.h"
#include "core/timing_note.h"
#include "tuner/search/job.h"
#include "tuner/search/search.h"

namespace attune {

// What the rows so far say about a Job's kernels and tasks, as one kind of device sees them.
class History {
 public:
  // Begins with the Job's own history. The Job must outlive it.
  History(const Job& job, Run device);

  void learn(const Measurement& row);
  // The Job's kernel has got its code.
  void on_built(int kernel);

  // Empty if it has no code.
  const std::string& digest_of(int kernel) const { return digests_[kernel]; }
  bool passed(int kernel) const { return checked_.contains(digests_[kernel]) && !failed(kernel); }
  bool failed(int kernel) const { return failed_.contains(digests_[kernel]); }

  // This kind of device's newest winner for the task, if its code has not changed.
  std::optional<Candidate> incumbent(const Task& task) const;
  // The furthest that a search went whose winner is still current.
  Search searched(const Task& task) const;
  SearchSpace search_space(const Task& task) const;

  struct Timed {
    Candidate candidate;
    const Measurement* row;
  };
  // The Job's own rows that this kind of device timed against this very baseline.
  std::vector<Timed> timed(const Task& task, const Candidate& baseline) const;
  uint32_t baseline_id(const Candidate& baseline) const;

  // The tasks' winners, with the Job's own code. Each task's baseline kernel is a default.
  Pack pack() const;

 private:
  struct Winner {
    Shape shape;
    Measurement row;
  };

  // The task's kernel with the row's Schedule, unless it has failed. If the row is stale, its code differs.
  std::optional<int> kernel_like(const Task& task, const Measurement& row) const;
  std::optional<Candidate> as_current(const Task& task, const Winner& winner) const;
  // Where there is no incumbent: what won the same Shape with other code, or on another device.
  std::optional<Candidate> predecessor(const Task& task) const;
  bool is_own(const Run& run) const;

  const Job& job_;
  Run device_;
  std::vector<std::string> digests_;
  std::multimap<std::string, int> by_schedule_;
  std::set<std::string> checked_, failed_;
  std::vector<Winner> winners_;                               // The newest last.
  std::multimap<std::string, const Measurement*> own_times_;  // By Shape.
};

}  // namespace attune
