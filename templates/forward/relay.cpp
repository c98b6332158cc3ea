#include "templates/forward/relay.h"

#include "generator/wave.h"
#include "templates/schedule/footprint.h"
#include "templates/tile/mailbox.h"

namespace attune::inline kernel_parts {
namespace {

// For each lane row, beside its weights: its correction, and with invariant numerics its progress until then.
int numbers_per_row(const Problem& problem) { return problem.invariant() ? 3 : 1; }

Registers message_of(const Problem& problem, const Attention::Step& step, const Tile& weights) {
  Registers message = weights.registers;
  message.push_back(step.corrections);
  if (problem.invariant())
    message.insert(message.end(), step.progress_before.begin(), step.progress_before.end());
  return message;
}

}  // namespace

int relay_bytes(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const int lanes_per_row = sum_layout(variant.arch, schedule.matrix_rows).lanes_per_row;
  return schedule.rows_per_workgroup() *
         (schedule.keys_per_block * element_bytes(variant.product_dtype()) +
          lanes_per_row * numbers_per_row(variant.problem) * int{sizeof(float)});
}

void sweep_in_relay(const Variant& variant, Target& target, const Qkv& qkv, const WorkItem& work,
                    Attention& attention) {
  Builder& b = work.split.builder();
  const int offset_bytes = footprint(variant).weights_offset_bytes, lane_rows = attention.part.lane_rows;
  const Mailbox box{offset_bytes, variant.schedule.slices(), attention.part.slice};
  // The sender waits until the message has been read. Its product would otherwise hold up those reads.
  const auto send = [&](const Registers& message) {
    box.write(message);
    target.barrier();
    target.barrier();
  };
  const auto receive = [&](const Registers& like) {
    target.barrier();
    const Registers message = box.read(like);
    target.barrier();
    return message;
  };
  const auto add = [&](const Attention::Step& step, const Tile& weights) {
    attention.prepare_output(step);
    attention.output.set(target.finish(target.start(attention.output.get(), weights, qkv.v)));
  };

  const auto lead = [&] {
    sweep_in_order(target, sweep_of(work), [&](Value block) {
      const Attention::Step step =
          attention.weigh(target.finish(target.start({}, qkv.q, qkv.k.transposed())), block);
      const Tile weights = target.to_operand(step.weights);
      send(message_of(variant.problem, step, weights));
      add(step, weights);
    });
    send(attention.softmax().progress());
  };
  const auto follow = [&] {
    sweep_in_order(target, sweep_of(work), [&](Value block) {
      if (!qkv.k.is_kept) target.pass_over(qkv.k.index);
      Tile weights = target.to_operand(Tile::zeros(b, target.plan.layout, variant.schedule.rows_per_wave,
                                                   variant.schedule.keys_per_block));
      const Value restarts = attention.restarts_at(block);
      Attention::Step step{{.moved = restarts,
                            .corrections = Values(lane_rows, b.f32(1)),
                            .progress_before = attention.softmax().progress()},
                           block,
                           restarts};
      const Registers message = receive(message_of(variant.problem, step, weights));
      weights.registers.assign(message.begin(), message.begin() + lane_rows);
      step.corrections = message[lane_rows];
      step.progress_before.assign(message.begin() + lane_rows + 1, message.end());
      for (Value correction : step.corrections) step.moved = step.moved | any_lane(differ(correction, 1));
      add(step, weights);
    });
    attention.softmax().adopt(receive(attention.softmax().progress()));
  };
  b.when(target.wave < variant.schedule.slices(), lead, follow);
}

}  // namespace attune::inline kernel_parts
