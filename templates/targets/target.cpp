#include "templates/targets/target.h"

#include "core/kernel_args.h"
#include "templates/targets/cdna.h"
#include "templates/targets/hopper.h"
#include "templates/targets/plan.h"

namespace attune {
namespace {

std::unique_ptr<Target> make_target(Builder& b, const Variant& variant) {
  if (is_amd(variant.arch)) return make_cdna(b, variant);
  return variant.schedule.kind == Template::kPrefill ? make_hopper_wgmma(b, variant)
                                                     : make_hopper_mma(b, variant);
}

}  // namespace

TileVar Target::zero_output() const {
  const MatrixLayout matrix = layout();
  // One MFMA's result is square. Hopper's registers need not be neighbours until ptxas makes them so.
  const int width = is_amd(variant.arch) ? matrix.rows_per_slot / matrix.groups : 1;
  return TileVar(Tile(slots(), Values(variant.problem.head_dim_v / matrix.groups, b.f32(0))), width);
}

Tile Target::to_operand(const Tile& weights) const {
  Tile pairs;
  for (const Values& row : weights) pairs.push_back(round_pairs(row, variant.problem.dtype));
  return pairs;
}

Value Target::first_row() const {
  return wave() * (variant.schedule.kind == Template::kPrefill ? variant.schedule.rows_per_wave : 0);
}

Value Target::first_key() const {
  return wave() * (variant.schedule.kind == Template::kPrefill ? 0 : variant.schedule.keys_per_wave());
}

ir::Entry attention_entry(const Variant& variant) {
  const Footprint needs = footprint(variant);
  return {.name = "attune_" + to_string(variant.schedule.kind),
          .threads = needs.threads,
          .argument_bytes = sizeof(KernelArgs),
          .shared_bytes = needs.shared_bytes,
          .workgroups_per_unit = needs.workgroups_per_unit};
}

void build_attention(Builder& b, const Variant& variant,
                     const std::function<void(Target&, const Work&)>& body) {
  b.kernel(attention_entry(variant), [&] {
    const std::unique_ptr<Target> target = make_target(b, variant);
    target->for_each_work([&](const Work& work) { body(*target, work); });
  });
}

}  // namespace attune
