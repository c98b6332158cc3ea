#include "tuner/measure/peaks.h"

#include <algorithm>
#include <array>

#include "tuner/measure/least_cost.h"

namespace attune {
namespace {

struct Model {
  std::string_view name;
  int compute_units;
  Peak peak;
};

constexpr std::array kModels = std::to_array<Model>({{"MI300X", 304, {1307, 5.3}},
                                                     {"MI325X", 304, {1307, 6.0}},
                                                     {"MI350X", 256, {2307, 8.0}},
                                                     {"MI355X", 256, {2517, 8.0}},
                                                     {"H100 80GB HBM3", 132, {989, 3.35}},
                                                     {"NVIDIA H200", 132, {989, 4.8}}});

}  // namespace

std::optional<Peak> peak_of(const Run& run) {
  for (const Model& model : kModels) {
    const bool matches = run.model.find(model.name) != std::string::npos && !run.model.ends_with("NVL");
    if (matches && run.compute_units == model.compute_units) return model.peak;
  }
  return std::nullopt;
}

std::optional<double> share_of_roofline(const Measurement& row) {
  const std::optional<Peak> peak = peak_of(row.run);
  if (!peak) return std::nullopt;
  const Problem problem = parse_problem(row.problem);
  const Cost cost = least_cost(problem, parse_shape(row.shape));
  const double teraflops = peak->teraflops * (is_fp8(problem.dtype) ? 2 : 1);
  return std::max(cost.flops / teraflops, cost.bytes / peak->terabytes_per_second) / 1e6 / row.median_us;
}

}  // namespace attune
