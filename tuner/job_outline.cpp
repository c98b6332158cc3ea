#include "tuner/job_outline.h"

#include <algorithm>
#include <set>

#include "core/scratch_limit.h"
#include "tuner/defaults.h"
#include "tuner/measure/progress.h"
#include "tuner/search/order.h"

namespace attune {

void keep_within_scratch_limit(const Job& job, Task& task) {
  const auto exceeds = [&](int kernel) {
    return has_code(job.kernels[kernel]) && exceeds_scratch_limit(job.kernels[kernel]);
  };
  if (std::ranges::any_of(task.kernels,
                          [&](int kernel) { return has_code(job.kernels[kernel]) && !exceeds(kernel); }))
    task.remove_kernels(exceeds);
}

JobOutline::JobOutline(const Toolchain& toolchain, Job job, std::span<const WorkItem> items)
    : toolchain_(toolchain), job_(std::move(job)) {
  for (const WorkItem& item : items) add_task(item);
}

int JobOutline::index_of(const Recipe& recipe) {
  const auto [place, is_new] = indices_.emplace(recipe, recipes_.size());
  if (is_new) {
    recipes_.push_back(recipe);
    job_.kernels.push_back(toolchain_.describe(recipe));
  }
  return place->second;
}

// Those with the fewest refinements come first, so that a part of the space still has all its tilings.
const std::vector<int>& JobOutline::space_of(const Problem& problem, const std::string& template_name) {
  const auto [place, is_new] = spaces_.try_emplace({problem, template_name});
  if (!is_new) return place->second;
  std::vector<std::string> names = toolchain_.space(job_.arch, problem, template_name);
  std::ranges::sort(names, {},
                    [](const std::string& name) { return std::pair(std::ranges::count(name, '='), name); });
  for (const std::string& name : names) place->second.push_back(index_of({job_.arch, problem, name}));
  return place->second;
}

void JobOutline::add_task(const WorkItem& item) {
  Task task{item.problem, item.shape, item.weight};
  std::set<int> added;
  const auto add = [&](int kernel) {
    if (added.insert(kernel).second) task.kernels.push_back(kernel);
  };
  const std::vector<Recipe> ranked = ranked_recipes(toolchain_, job_.arch, item.problem, item.shape);
  if (!ranked.empty()) add(index_of(ranked.front()));
  const std::string problem = to_string(item.problem), shape = to_string(item.shape);
  for (const Measurement& row : job_.history) {
    if (row.status != Status::kVerified || row.problem != problem || row.shape != shape) continue;
    const Recipe recipe{job_.arch, item.problem, row.schedule};
    if (!toolchain_.why_illegal(recipe)) add(index_of(recipe));
  }
  essential_.push_back(task.kernels.size());
  for (const Recipe& recipe : ranked) add(index_of(recipe));
  task.ranked = static_cast<int>(task.kernels.size());
  for (const std::string& name : toolchain_.templates_for(item.problem, item.shape))
    std::ranges::for_each(space_of(item.problem, name), add);
  job_.tasks.push_back(std::move(task));
}

bool JobOutline::is_served(size_t task, bool all_ranked) const {
  const auto ranked = std::span(job_.tasks[task].kernels).first(job_.tasks[task].ranked);
  const auto is_tried = [&](int kernel) {
    return has_code(job_.kernels[kernel]) || failures_.contains(kernel);
  };
  const auto serves = [&](int kernel) {
    return has_code(job_.kernels[kernel]) && !exceeds_scratch_limit(job_.kernels[kernel]);
  };
  // The first that serves is the baseline, whichever is compiled first.
  const auto baseline = std::ranges::find_if(ranked, serves);
  return std::all_of(ranked.begin(), all_ranked ? ranked.end() : baseline, is_tried) &&
         std::ranges::all_of(ranked.first(essential_[task]), is_tried);
}

void JobOutline::compile(bool all_ranked, double seconds, int jobs) {
  // Each task's next kernel is as far along its own list as the others' are along theirs.
  std::multimap<double, int> by_urgency;
  std::set<int> needed;
  for (size_t index = 0; const Task& task : job_.tasks) {
    const size_t essential = essential_[index++], ranked = task.ranked;
    for (size_t place = 0; place < (all_ranked ? task.kernels.size() : ranked); ++place) {
      const double along =
          static_cast<double>(place) / static_cast<double>(place < ranked ? ranked : task.kernels.size());
      by_urgency.emplace(place < essential ? 0 : along + (place < ranked ? 0 : 1), task.kernels[place]);
      if (all_ranked || place < essential) needed.insert(task.kernels[place]);
    }
  }
  std::vector<Recipe> queue;
  for (std::set<int> queued; const auto& [urgency, kernel] : by_urgency) {
    if (queued.insert(kernel).second) queue.push_back(recipes_[kernel]);
  }
  const Stopwatch clock;
  Progress progress("compiling", needed.size());
  size_t served = 0;
  toolchain_.build(queue, jobs, [&](size_t index, Built built) {
    const int kernel = indices_.at(queue[index]);
    if (built.kernel) {
      job_.kernels[kernel] = std::move(*built.kernel);
    } else {
      failures_[kernel] = built.failure;
      if (!all_ranked) progress.note("uncompiled: " + queue[index].schedule + ": " + built.failure);
    }
    if (needed.contains(kernel)) progress.advance();
    while (served < job_.tasks.size() && is_served(served, all_ranked)) ++served;
    return served < job_.tasks.size() || clock.seconds() < seconds;
  });
}

Job JobOutline::job() const {
  Job job = job_;
  job.kernels.clear();
  std::vector<int> new_indices;
  for (int kernel = 0; kernel < std::ssize(job_.kernels); ++kernel) {
    new_indices.push_back(static_cast<int>(job.kernels.size()));
    if (!failures_.contains(kernel)) job.kernels.push_back(job_.kernels[kernel]);
  }
  for (Task& task : job.tasks) {
    task.remove_kernels([&](int kernel) { return failures_.contains(kernel); });
    for (int& kernel : task.kernels) kernel = new_indices[kernel];
    keep_within_scratch_limit(job, task);
  }
  return job;
}

std::vector<Measurement> JobOutline::failures(const Run& run) const {
  std::vector<Measurement> rows;
  rows.reserve(failures_.size());
  for (const auto& [kernel, failure] : failures_)
    rows.push_back(uncompiled_row(run, job_.kernels[kernel], failure));
  return rows;
}

}  // namespace attune
