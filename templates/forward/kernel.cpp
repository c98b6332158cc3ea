#include "templates/forward/kernel.h"

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/spec.h"
#include "templates/schedule/footprint.h"
#include "templates/schedule/scheduler.h"

namespace attune::inline kernel_parts {

void weigh_and_add(Target& target, Attention& attention, const Tile& products, const Operand& v,
                   const KeyBlock& block) {
  const Tile weights = attention.next_weights(products, block);
  attention.output.set(target.finish(target.start(attention.output.get(), weights, v)));
}

void sweep_in_order(Target& target, const Sweep& sweep, const std::function<void(Value)>& step) {
  target.begin_sweep(sweep);
  target.wave.builder().loop(sweep.blocks.begin, sweep.blocks.end, 1, [&](Value block) {
    target.begin_step(block);
    step(block);
    target.end_step();
  });
  target.end_sweep();
}

ir::Entry attention_entry(const Variant& variant) {
  const Footprint needs = footprint(variant);
  return {.name = "attune_" + to_string(variant.schedule.kind),
          .threads = needs.threads,
          .argument_bytes = static_cast<int>(argument_bytes<KernelArgs>(variant.problem)),
          .shared_bytes = needs.shared_bytes,
          .private_bytes = private_bytes(variant, needs.totals),
          .workgroups_per_unit = needs.workgroups_per_unit};
}

void build_attention(Builder& b, const Variant& variant, const ItemBody& body) {
  b.kernel(attention_entry(variant), [&] {
    const Footprint needs = footprint(variant);
    const std::unique_ptr<Target> target = make_target(b, target_spec(variant), needs);
    const WavePart part(variant, target->wave, target->first_row);
    const Extent keys{part.first_key, variant.schedule.keys_per_wave()};
    const int v_stream = static_cast<int>(target->spec.streams.size()) - 1;
    Qkv qkv{target->held(kHeldQ),
            target->block(kStreamK, keys, Extent{part.first_depth, variant.depth_per_wave()}),
            target->block(v_stream, variant.schedule.shares_weights ? std::nullopt : std::optional(keys),
                          Extent{part.first_channel, variant.channels_per_wave()})};
    qkv.k.is_kept = v_stream == kStreamK;
    const Scheduler scheduler(*target, variant);
    const auto prologue = [&] {
      // Only our own combine, which follows a split launch, is asked to start early.
      if (traits(b.arch()).overlapped_launches)
        b.when(argument(b, &KernelArgs::combine_workgroups) > 0, [&] { let_next_kernel_start(b); });
    };
    const auto for_each_sweep = [&](const std::function<void(const Sweep&)>& copy) {
      scheduler.for_each_to_copy(
          [&](const WorkItem& work) { b.when(work.blocks.any(), [&] { copy(sweep_of(work)); }); });
    };
    const auto compute = [&](const WorkItem& work) {
      Attention attention(variant, *target, work, part, needs.totals);
      body(*target, qkv, work, attention);
    };
    target->run({prologue, for_each_sweep, [&] { scheduler.for_each(compute); }});
  });
}

}  // namespace attune::inline kernel_parts
