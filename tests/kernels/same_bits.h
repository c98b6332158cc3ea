// What the invariance tests of both passes share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "under_test.h"

namespace attune {

inline bool is_invariant(const Kernel& kernel) { return kernel.problem.invariant(); }

void expect_none(const std::optional<std::string>& difference);

// The queries end within two keys of an edge, and since they are several, most straddle it. Each draw serves
// them through `most` of the family's kernels, and the kernels take turns.
std::vector<std::string> differences_at(const Gpu& gpu, std::span<const Kernel> family,
                                        const std::vector<int>& edges, size_t most);
// There are none in any invariant family.
void expect_same_bits(const std::vector<int>& edges, size_t most_when_simulated);

struct Golden {
  std::string file;     // In tests/kernels.
  std::string binary;   // That rewrites it.
  std::string version;  // The constant that changed bits must raise.
  KernelFilter kernel;  // The first of a family that passes it is run.
  std::vector<Lengths> lengths;
};

// Each invariant family's line is in the file. With $ATTUNE_UPDATE_DIGESTS, the file is written instead.
void expect_golden_digests(const Golden& golden);

}  // namespace attune
