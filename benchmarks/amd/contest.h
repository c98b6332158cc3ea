// Times attune's best kernel and AITER's on one device, by one method.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "generator/code_object.h"
#include "templates/schedule/schedule.h"
#include "tuner/measure/bench.h"

namespace attune {

struct Timing {
  double time_us = 0;
  std::string winner;
  int vector_registers = 0;  // attune's kernels only.

  // From the simulator's profile of the last kernel launched. They are 0 on a real GPU.
  double cycles = 0;  // At the clock that the power limit leaves.
  double peak_flops_per_cycle = 0;
  double peak_bytes_per_us = 0;
  double vector_instructions_per_matrix_cycle = 0;
  double lds_bytes_per_matrix_cycle = 0;
  double bank_conflict_share = 0;  // Of LDS's cycles.
};

class Contest {
 public:
  Contest(const std::string& device, std::filesystem::path aiter_checkout);

  const DeviceInfo& device() const { return gpu_.info(); }
  void set_warm(bool is_warm) { gpu_.set_warm(is_warm); }

  // Searches the ranked schedules and the splits, and checks the winner at the full Shape. Throws if it is
  // wrong.
  Timing attune(const Problem& problem, const Shape& shape);

  // AITER's assembly for bf16 at head size 128: dense prefill, or decode on pages of 16.
  Timing aiter(const Problem& problem, const Shape& shape);

 private:
  struct Compiled {
    std::vector<Kernel> kernels;
    std::vector<Resources> resources;
  };

  const Compiled& compiled(const Problem& problem, const Shape& shape);
  Timing time(const std::function<double()>& sample_us) const;

  Gpu gpu_;
  std::filesystem::path aiter_checkout_;
  std::map<std::pair<Problem, std::vector<Template>>, Compiled> compiled_;
};

}  // namespace attune
