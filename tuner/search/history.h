#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/pack.h"
#include "tuner/search/job.h"
#include "tuner/search/search.h"

namespace attune {

// What the rows so far say about a Job's kernels and tasks, as one kind of device sees them.
class History {
 public:
  // Begins with the Job's own history. The Job must outlive it.
  History(const Job& job, Run device);

  void learn(const Measurement& row);

  bool passed(int kernel) const;
  bool settled(int kernel) const;  // It has passed or failed.
  // This kind of device has a winner for the task, whose code has not changed.
  bool finished(const Task& task) const;
  // Has no kernels if none of the task's has passed.
  SearchSpace search_space(const Task& task) const;

  // The finished tasks' winners, with the Job's own code. Each task's baseline kernel is a default.
  Pack pack() const;

  // A row of `run` that names the kernel.
  Measurement row_for(const Run& run, int kernel) const;

 private:
  struct Winner {
    Shape shape;
    Measurement row;
  };

  // The task's usable kernel with the winner's Schedule. If the winner is stale, its code differs.
  std::optional<int> kernel_like(const Task& task, const Winner& winner) const;
  std::optional<Candidate> incumbent(const Task& task) const;
  // Where there is no incumbent: what won the same Shape with other code, or on another device.
  std::optional<Candidate> predecessor(const Task& task) const;
  bool is_own(const Run& run) const;

  const Job& job_;
  Run device_;
  std::vector<std::string> digests_;
  std::set<std::string> checked_, failed_;
  std::vector<Winner> winners_;  // The newest last.
};

}  // namespace attune
