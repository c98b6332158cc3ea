// Which of a pack's kernels to launch. Every kernel of a Problem is right, so this decides only speed.
#pragma once

#include <optional>
#include <string>

#include "attune/attune.h"
#include "core/pack.h"

namespace attune {

enum class Match { kExact, kNearest, kOtherChip, kDefault };

struct Selection {
  const Kernel* kernel = nullptr;
  int splits = 1;
  Match match = Match::kDefault;
  const Pack::Tuned* tuned = nullptr;  // The entry that it follows, if any.
  bool avoids_scratch = false;         // It stands in for one that exceeds the device's scratch limit.
  bool repays_list = true;             // False if the launch is known to be too short or too even for one.
};

// Which tuned Shapes a selection follows: those with one length, or those with a mix.
enum class Batch { kEven, kMixed };

// Nothing if the pack has no kernel for the Problem. A kernel for kAnyPageSize serves every page size, and
// one that reads V apart serves v_in_k. Only kernels of this attune's invariant contract are taken, and
// one over the scratch limit only if no other suits the Shape.
std::optional<Selection> select(const Pack& pack, Arch arch, int compute_units, const Problem& problem,
                                const Shape& shape, Batch batch = Batch::kEven);

// Of a plan's two, the one for a call that fills its bounds. The keys of a batch seldom have one length, so a
// tuned mix stands for it unless it was tuned as it is.
Selection for_full_call(const Selection& even, const Selection& mixed, const Shape& bounds);

// "template=decode,... with 8 splits: the winner for a near shape, batch=..., by measured times"
std::string to_string(const Selection& selection);

// What a plan's info says of it. The texts are the kernel's and the last two arguments.
attune_plan_info selection_info(const Selection& selection, const std::string& explanation,
                                const std::string& warning);

// How differently two Shapes are likely to be tuned: a sum of log distances. It is infinite if one fills a
// large query tile and the other a small one, since no kernel suits both.
double distance(const Shape& first, const Shape& second);

// The split count for `shape` that keeps what was good about `splits` for `tuned_shape`. A list stays as it
// is.
int adapt_splits(const Kernel& kernel, const Shape& tuned_shape, int splits, const Shape& shape,
                 int compute_units);

}  // namespace attune
