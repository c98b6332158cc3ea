// Pins what AMD's prefill loop is made of. These are counts from a long launch, and owe nothing to timing.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "tuner/compiler.h"
#include "tuner/measure/bench.h"

namespace attune {
namespace {

struct Limits {
  const char* device;
  double vector_instructions;  // For each MFMA cycle.
  double lds_bytes;            // Likewise.
  double bank_conflict_share;
  int registers;
};

TEST_CASE("the default prefill at head size 128 keeps its instruction mix") {
  const Limits limits =
      GENERATE(Limits{"sim:mi300x", 0.093, 18.1, 0.06, 200}, Limits{"sim:mi355x", 0.140, 36.2, 0.001, 216});
  INFO(limits.device);
  const Gpu gpu(limits.device);
  const Arch arch = gpu.info().arch;
  const Variant variant{arch, {}, candidate_schedules(arch, {}, Template::kPrefill).front()};
  Compilation compiled;
  compile_all({&variant, 1}, 1, [&](size_t, Compilation compilation) {
    compiled = std::move(compilation);
    return true;
  });
  REQUIRE(compiled.kernel);
  CHECK(compiled.resources.vector_registers <= limits.registers);

  const LoadedKernel kernel(gpu.device(), *compiled.kernel);
  Bench(gpu, {}, {1, 8, 1, 32, 16384}, Source::kEstimated).sample_us(kernel, 1);
  const auto profile = nlohmann::json::parse(gpu.last_profile());
  const auto number = [&](const char* path) {
    return profile.at(nlohmann::json::json_pointer(path)).get<double>();
  };
  CHECK(number("/vector_instructions") / number("/matrix_cycles") <= limits.vector_instructions);
  CHECK(number("/bytes/lds") / number("/matrix_cycles") <= limits.lds_bytes);
  CHECK(number("/bank_conflict_cycles") / number("/lds_cycles") <= limits.bank_conflict_share);
}

}  // namespace
}  // namespace attune
