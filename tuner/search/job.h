// All that a machine with no compiler needs in order to tune: the code, the Shapes, and what is known so far.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "core/measurement.h"
#include "core/shape.h"

namespace attune {

struct Task {
  Problem problem;
  Shape shape;
  double weight = 1;
  std::vector<int> kernels;  // Indices in the Job: the default first, and then the most promising.
  int ranked = 1;            // So many of them are tried before the search chooses for itself.
  // With invariant numerics, the kernel whose bits the others must give.
  std::optional<int> contract_default;

  void remove_kernels(const std::function<bool(int kernel)>& is_unwanted);
  bool operator==(const Task&) const = default;
};

struct SearchOptions {
  double budget_seconds = 300;
  bool retune = false;      // Search afresh, whatever has been timed or finished.
  bool exhaustive = false;  // Time every kernel and split count, whatever the budget.

  bool operator==(const SearchOptions&) const = default;
};

struct Job {
  Arch arch = Arch::kGfx942;
  std::string compiler;
  SearchOptions options;
  std::vector<Kernel> kernels;  // Those that have yet to be compiled are only described, and have no code.
  std::vector<Task> tasks;
  std::vector<Measurement> history;  // Earlier checks, failures, times and winners, stale ones too.

  bool operator==(const Job&) const = default;
};

bool has_code(const Kernel& kernel);

std::string serialize(const Job& job);

// Throws InputError if the bytes are foreign, newer, damaged or inconsistent.
Job parse_job(std::string_view bytes);

}  // namespace attune
