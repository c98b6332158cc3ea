// Code that LLVM compiled must give the host's results, and pass every check.

#include <catch2/catch.hpp>

#include <random>

#include "lane_functions.h"
#include "support.h"

namespace attune::sim::harness {
namespace {

// With one pair of inputs for each workgroup, LLVM uses the scalar unit.
constexpr const char* kSource = R"(
#include "lane_functions.h"
using namespace attune::sim::harness;

[[gnu::always_inline]] static void apply(const U64* __restrict in, U64* __restrict out, U32 at) {
  const U64 a = in[2 * at], b = in[2 * at + 1];
#pragma unroll
  for (int index = 0; index < kLaneFunctions; ++index) out[at * kLaneFunctions + index] = lane_function(index, a, b);
}

extern "C" [[clang::amdgpu_kernel]] void divergent(const U64* __restrict in, U64* __restrict out) {
  apply(in, out, __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x());
}

extern "C" [[clang::amdgpu_kernel]] void uniform(const U64* __restrict in, U64* __restrict out) {
  apply(in, out, __builtin_amdgcn_workgroup_id_x());
}
)";

}  // namespace

TEST_CASE("compiled integer and float code gives the host's results", "[instructions]") {
  const std::string chip = GENERATE("mi300x", "mi355x");
  use_chip(chip);
  const Scratch scratch;
  const std::string code =
      compile(chip, scratch.write("kernel.cpp", kSource),
              "-O3 -nostdlib -ffp-contract=off -fno-math-errno -I '" ATTUNE_SOURCE_DIR "/tests/simulator'");

  constexpr uint32_t kPairs = 4000;
  constexpr U64 kEdges[] = {0,          1,          0x007fffff, 0x00800000, 0x3f800000,
                            0x7f7fffff, 0x7f800000, 0x80000000, ~U64{0}};
  std::vector<U64> inputs;
  for (const U64 a : kEdges) {
    for (const U64 b : kEdges) inputs.insert(inputs.end(), {a, b});
  }
  std::mt19937_64 random(inputs.size());
  while (inputs.size() < 2 * kPairs) inputs.push_back(random());

  // The last wave of a workgroup of 100 threads is partly empty.
  for (const auto& [name, threads] : {std::pair("divergent", 100U), std::pair("uniform", 1U)}) {
    const Buffer outputs(kPairs * kLaneFunctions * sizeof(U64));
    Function(code, name).launch({kPairs / threads, 1, 1}, threads, Arguments().add(Buffer(inputs), outputs));
    const std::vector<U64> results = outputs.read<U64>();
    for (size_t i = 0; i < results.size(); ++i) {
      const U64 a = inputs[i / kLaneFunctions * 2];
      const U64 b = inputs[i / kLaneFunctions * 2 + 1];
      const U64 expected = lane_function(i % kLaneFunctions, a, b);
      if (results[i] != expected) {
        FAIL(name << " function " << i % kLaneFunctions << std::hex << " of " << a << ", " << b << " gives "
                  << results[i] << ", not " << expected);
      }
    }
    CHECK(results.size() == kPairs * kLaneFunctions);
  }
}

}  // namespace attune::sim::harness
