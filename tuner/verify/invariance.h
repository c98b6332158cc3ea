// Checks of the invariant contract: one sequence, the subject, must give the same bits however it is served.
// Each takes the kernels of either pass.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "tuner/verify/dice.h"
#include "tuner/verify/presentation.h"

namespace attune {

// What the kernels that must agree have in common: the Problem, without its storage, its key mask and its
// block map.
Problem arithmetic_of(Problem problem);

// Makes some of the output's channels nearly cancel, or in the backward pass some of each gradient's, so that
// an accumulator's last bit shows in their 16.
void cancel_channels(Inputs& subject);

// One random sequence with such channels and a late, large maximum. Its key mask, if any, has holes.
Inputs make_subject(const Problem& problem, int heads_q, int heads_kv, Lengths lengths, uint64_t seed);

// Draws every factor that the contract says cannot matter, as far as `problem` allows it.
Presentation random_presentation(const Problem& problem, const Inputs& subject, Dice& dice);

// A subject with the bits that one kernel gives it, whole and unsplit.
class Standard {
 public:
  // Throws Error if they miss the reference.
  Standard(const Gpu& gpu, const Kernel& kernel, Inputs subject);

  const Inputs& subject() const { return subject_; }
  // Only the subject's pass has any.
  const Results& results() const { return results_; }
  const Gradients& gradients() const { return gradients_; }

  // One line on the first bit that differs, or nothing.
  std::optional<std::string> difference(const Gpu& gpu, const Kernel& kernel,
                                        const Presentation& presentation) const;

 private:
  Inputs subject_;
  Results results_;
  Gradients gradients_;
};

// The tuner's check of a candidate: unsplit, and with both kinds of partial results. In the backward pass:
// with dQ's scores computed again, and spilled in one pass and in several.
Standard standard_for_candidates(const Gpu& gpu, const Kernel& contract_default);
std::optional<std::string> candidate_difference(const Gpu& gpu, const Standard& standard,
                                                const Kernel& candidate);

// Serves a subject of `keys` keys once at random through each of `kernels`, which have one arithmetic, and
// returns the first difference from the first of them.
std::optional<std::string> find_difference(const Gpu& gpu, std::span<const Kernel> kernels, int keys,
                                           uint64_t seed);

}  // namespace attune
