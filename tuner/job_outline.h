// A Job whose tasks have the whole of their spaces, with the kernels described and only some of them
// compiled.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "tuner/search/job.h"
#include "tuner/toolchain.h"
#include "tuner/workload/workload.h"

namespace attune {

// Where one of its compiled kernels is within the scratch limit, the task loses those that are not.
void keep_within_scratch_limit(const Job& job, Task& task);

class JobOutline {
 public:
  // `job` has its history, and no kernels or tasks yet.
  JobOutline(const Toolchain& toolchain, Job job, std::span<const WorkItem> items);

  // Each task's default and earlier winners. If those fail or exceed the scratch limit, its next kernels too.
  void compile_essentials(int jobs) { compile(/*all_ranked=*/false, 0, jobs); }
  // Those, the ranked kernels, and then others until the time is up.
  void compile_for(double seconds, int jobs) { compile(/*all_ranked=*/true, seconds, jobs); }

  // Without the kernels that failed to compile.
  Job job() const;
  std::vector<Measurement> failures(const Run& run) const;

 private:
  int index_of(const Recipe& recipe);
  const std::vector<int>& space_of(const Problem& problem, const std::string& template_name);
  void add_task(const WorkItem& item);
  void compile(bool all_ranked, double seconds, int jobs);
  bool is_served(size_t task, bool all_ranked) const;

  const Toolchain& toolchain_;
  Job job_;
  std::vector<Recipe> recipes_;  // For each of its kernels.
  std::map<Recipe, int> indices_;
  std::map<std::pair<Problem, std::string>, std::vector<int>> spaces_;
  std::vector<size_t> essential_;  // For each task, so many of its first kernels.
  std::map<int, std::string> failures_;
};

}  // namespace attune
