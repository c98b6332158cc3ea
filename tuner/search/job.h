// All that a machine with no compiler needs in order to tune: the code, the Shapes, and what is known so far.
#pragma once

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
  int essential = 1;         // So many of them are tried however little time there is.
  // With invariant numerics, the kernel whose bits the others must give.
  std::optional<int> contract_default;

  bool operator==(const Task&) const = default;
};

struct SearchOptions {
  double budget_seconds = 300;
  bool retune = false;      // Search even where a winner is current.
  bool exhaustive = false;  // Time every kernel and split count in full, whatever the budget.

  bool operator==(const SearchOptions&) const = default;
};

struct Job {
  Arch arch = Arch::kGfx942;
  std::string compiler;
  SearchOptions options;
  std::vector<Kernel> kernels;
  std::vector<Task> tasks;
  std::vector<Measurement> history;  // Earlier checks, failures and winners, stale ones too.

  bool operator==(const Job&) const = default;
};

std::string serialize(const Job& job);

// Throws InputError if the bytes are foreign, newer, damaged or inconsistent.
Job parse_job(std::string_view bytes);

}  // namespace attune
