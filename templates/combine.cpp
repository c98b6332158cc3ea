// Combine: folds the splits' partial results into O and LSE. The order of its threads is described in
// core/launch_geometry.h.
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/parts/arguments.h"
#include "templates/parts/epilogue.h"
#include "templates/templates.h"

namespace attune {
namespace {

// Partial results that a thread has in flight at once.
constexpr int kLoadsAtOnce = 4;
constexpr int kWorkgroupsPerUnit = 4;

Values flatten(const RowState& state) {
  Values all = {state.reference, state.sum};
  all.insert(all.end(), state.output.begin(), state.output.end());
  return all;
}

RowState unflatten(const Values& all) { return {all[0], all[1], {all.begin() + 2, all.end()}}; }

void combine_rows(Builder& b, const Problem& problem, const Sequence& sequence) {
  const Value splits = sequence.splits;
  const Value slices_log2 = argument(b, &KernelArgs::combine_slices_log2);
  const Value slices = 1 << slices_log2;
  const Value heads_q = argument(b, &KernelArgs::heads_kv) * argument(b, &KernelArgs::group_size);
  const int pieces_per_row = problem.head_dim_v / kCombineChannels;

  const Value thread = workgroup_index(b, ir::Axis::kX) * kCombineThreads + thread_index(b);
  const Value slice = thread & (slices - 1);
  const Value piece = thread >> slices_log2;
  const Channels channels{piece % pieces_per_row * kCombineChannels, kCombineChannels};
  const Value position = piece / pieces_per_row / heads_q;
  const Row row{
      .exists = position < sequence.seqlen_q, .position = position, .head = piece / pieces_per_row % heads_q};

  TileVar total({flatten({b.f32(kEmptyReference), b.f32(0), Values(kCombineChannels, b.f32(0))})});
  b.loop(slice, select(row.exists, splits, 0), slices * kLoadsAtOnce, [&](Value first) {
    std::vector<RowState> parts = {unflatten(total.get()[0])};
    for (int index = 0; index < kLoadsAtOnce; ++index) {
      // Past the last split, the first is read again and given no weight.
      const Value split = first + slices * index;
      parts.push_back(load_partial(problem, sequence, row, select(split < splits, split, first), channels));
      parts.back().reference = select(split < splits, parts.back().reference, kEmptyReference);
    }
    total.set({flatten(fold(parts))});
  });
  b.loop(0, slices_log2, 1, [&](Value level) {
    const Values mine = total.get()[0];
    Values theirs = mine;
    for (Value& value : theirs) value = exchange(value, 1 << level);
    total.set({flatten(fold(std::array{unflatten(mine), unflatten(theirs)}))});
  });
  store_final(problem, sequence, {row.exists & equal(slice, 0), row.position, row.head},
              unflatten(total.get()[0]), channels);
}

}  // namespace

void combine(Builder& b, const Problem& problem, const Schedule& schedule) {
  const ir::Entry entry{.name = kCombineEntry,
                        .threads = kCombineThreads,
                        .argument_bytes = sizeof(KernelArgs),
                        .workgroups_per_unit = kWorkgroupsPerUnit};
  b.kernel(entry, [&] {
    const Sequence sequence = Sequence::at({b.arch(), problem, schedule}, workgroup_index(b, ir::Axis::kY));
    // Even with nothing to fold: the work after this kernel waits only for it.
    await_previous_kernel(b);
    b.when(sequence.splits > 1, [&] { combine_rows(b, problem, sequence); });
  });
}

}  // namespace attune
