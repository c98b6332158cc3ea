// From a database to a pack. Unless the user trusts the database, only its Schedules are used, and the code
// is generated here.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/pack.h"
#include "tuner/packaging/review.h"

namespace attune {

struct Packed {
  Pack pack;
  std::vector<std::string>
      notes;  // Defaults that were passed over or left out, and why; and the kernels over the scratch limit.
};

// Throws InputError, with the remedy, if a winner is stale.
void require_current(const Review& review);

// Beside the winners it holds, for each chip and Problem that any row names, the default kernels,
// and for a paged Problem those for any page size. `training` adds those of both passes of its
// trained_problem. With a null `toolchain` it holds only trusted code. Throws InputError if nothing can be
// packed.
Packed make_pack(const Review& review, const Toolchain* toolchain, bool training = false);

// The default kernels for just these Problems, with nothing tuned. Throws if one gets no kernel.
// It warns on standard error of those over the scratch limit.
Pack default_pack(const Toolchain& toolchain, Arch arch, std::span<const Problem> problems, int jobs);

}  // namespace attune
