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

// The products of the two warpgroups. MLA's latent comes as two streams, each of which begins with one
// warpgroup's channels of V. So the leader's part of a stage is filled again while the follower's is in use.
class Products {
 public:
  Products(Target& target, const Qkv& qkv)
      : target_(target), qkv_(qkv), lower_columns_(target.spec.streams.back().first_column) {}

  Tile scores() const {
    if (lower_columns_ == 0) return target_.finish(target_.start({}, qkv_.q, qkv_.k.transposed()));
    Operand lower = target_.block(0);
    lower.is_kept = true;
    const Operand upper = target_.block(1), upper_q = columns_of(qkv_.q, lower_columns_, upper.columns.count);
    const Pending begun = target_.start({}, columns_of(qkv_.q, 0, lower_columns_), lower.transposed());
    return target_.finish(target_.extend(begun, upper_q, upper.transposed()));
  }

  Operand v(bool leads) const {
    return lower_columns_ == 0 ? qkv_.v : columns_of(target_.block(leads ? 0 : 1), 0, lower_columns_);
  }

 private:
  static Operand columns_of(Operand whole, int first, int count) {
    whole.columns = {whole.columns.first, count, first};
    return whole;
  }

  Target& target_;
  const Qkv& qkv_;
  int lower_columns_;
};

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
  const Products products(target, qkv);
  // Each message has two barriers: after the first it is read, and after the second it is multiplied, and may
  // be overwritten. Staggered, the leader comes to the second only once it has its next scores, so the
  // follower's product runs under that softmax. Otherwise it waits at both before its own product, which
  // would hold up the reads.
  const bool stagger = variant.schedule.stagger;
  const auto barrier_if = [&](bool condition) {
    if (condition) target.barrier();
  };

  const auto lead = [&] {
    sweep_in_order(target, sweep_of(work), [&](Value block) {
      const Tile scores = products.scores();
      barrier_if(stagger);
      const Attention::Step step = attention.weigh(scores, work.blocks.at(block));
      const Tile weights = target.to_operand(step.weights);
      box.write(message_of(variant.problem, step, weights));
      barrier_if(!stagger);
      barrier_if(!stagger);
      attention.prepare_output(step);
      const Pending output = target.start(attention.output.get(), weights, products.v(/*leads=*/true));
      barrier_if(stagger);
      attention.output.set(target.finish(output));
    });
    barrier_if(stagger);
    box.write(attention.softmax().progress());
    target.barrier();
    barrier_if(!stagger);
  };
  const auto follow = [&] {
    barrier_if(stagger);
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
      target.barrier();
      const Registers message = box.read(message_of(variant.problem, step, weights));
      weights.registers.assign(message.begin(), message.begin() + lane_rows);
      step.corrections = message[lane_rows];
      step.progress_before.assign(message.begin() + lane_rows + 1, message.end());
      for (Value correction : step.corrections) step.moved = step.moved | any_lane(differ(correction, 1));
      attention.prepare_output(step);
      target.barrier();
      attention.output.set(
          target.finish(target.start(attention.output.get(), weights, products.v(/*leads=*/false))));
    });
    target.barrier();
    attention.softmax().adopt(box.read(attention.softmax().progress()));
    barrier_if(!stagger);
  };
  b.when(target.wave < variant.schedule.slices(), lead, follow);
}

}  // namespace attune::inline kernel_parts
