#include "tuner/verify/exact_bits.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tuner/verify/invariance.h"

namespace attune {
namespace {

// The kernels multiply the scale and the LSE by log2(e).
constexpr float kLn2 = std::numbers::ln2_v<float>;
static_assert(kLn2 * std::numbers::log2e_v<float> == 1);

void coarsen(std::span<float> values) {
  for (float& value : values) value = std::clamp(std::round(2 * value) / 2, -2.0F, 2.0F) + 0.0F;
}

Inputs random_subject(const Kernel& kernel, int heads, Lengths lengths) {
  Inputs subject(kernel.problem, heads, 1, {lengths});
  subject.randomize(1);
  subject.scalars.scale = kLn2;
  if (kernel.arch == Arch::kGfx942) return subject;
  for (int key = 0; key < lengths.kv; ++key) {
    coarsen(subject.k(0, key, 0));
    coarsen(subject.v(0, key, 0));
    // The sign of a sum that cancels to 0 would depend on the rounding.
    for (float& value : subject.v(0, key, 0)) value = std::abs(value);
  }
  for (const Row& row : subject.rows()) {
    coarsen(subject.q(0, row.position, row.head));
    if (!kernel.problem.backward()) continue;
    coarsen(subject.upstream(row).o);
    coarsen(subject.upstream(row).d_o);
  }
  return subject;
}

// One token sees 256 equal keys, so each weight is 2^0. The LSE shows a score's 32 bits, and the channels
// that cancel show those of the output's sums.
Inputs forward_subject(const Kernel& kernel) {
  constexpr Lengths kLengths{1, 256};
  Inputs subject = random_subject(kernel, 72, kLengths);
  for (int key = 1; key < kLengths.kv; ++key)
    std::ranges::copy(subject.k(0, 0, 0), subject.k(0, key, 0).begin());
  return subject;
}

// A query has two channels of 1 and a key's are -1, 0 or 1, so each weight is one of 2^-6 to 2^-2.
Inputs backward_subject(const Kernel& kernel) {
  constexpr Lengths kLengths{70, 100};
  Inputs subject = random_subject(kernel, 2, kLengths);
  Dice dice(1);
  for (int key = 0; key < kLengths.kv; ++key) {
    for (float& channel : subject.k(0, key, 0)) channel = dice.between(-1, 1);
  }
  for (const Row& row : subject.rows()) {
    const std::span<float> query = subject.q(0, row.position, row.head);
    std::ranges::fill(query, 0);
    for (int count = 0; count < 2; ++count) query[dice.below(query.size())] = 1;
    subject.upstream(row).lse = 4 * kLn2;
  }
  return subject;
}

}  // namespace

bool has_exact_inputs(const Problem& problem) {
  if (problem.score_mod || problem.has_records()) return false;
  if (problem.mask_mod && !problem.backward()) return false;
  if (problem.softcap || problem.alibi || problem.bias != BiasType::kNone || problem.sinks || problem.dropout)
    return false;
  return problem.backward() ||
         (problem.window_left == kUnbounded && problem.chunk == 0 && problem.corner == Corner::kBottomRight);
}

std::optional<std::string> difference_from_simulator(const Gpu& gpu, const Gpu& simulator,
                                                     const Kernel& kernel) {
  Inputs subject = kernel.problem.backward() ? backward_subject(kernel) : forward_subject(kernel);
  if (kernel.arch == Arch::kGfx942) cancel_channels(subject);
  const Standard standard(simulator, kernel, std::move(subject));
  return standard.difference(gpu, kernel, whole(standard.subject()));
}

}  // namespace attune
