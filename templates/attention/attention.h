#pragma once

#include <optional>

#include "templates/attention/dropout.h"
#include "templates/attention/mask.h"
#include "templates/attention/scores.h"
#include "templates/attention/segments.h"
#include "templates/attention/softmax.h"
#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

// All that a wave does between its two products, and its rows' running output.
class Attention {
 public:
  struct Step : OnlineSoftmax::Step {
    Value block;
    std::optional<Value> restarts;  // Whether a new invariant segment begins with it, if one can.
  };

  Attention(const Variant& variant, const Target& target, const WorkItem& work, const WavePart& part,
            const TotalPlaces& totals);

  // From a block's products of Q and K to its weights, as a product takes them. The second needs an output
  // that holds all earlier blocks, and readies it for these weights.
  Tile first_weights(const Tile& products, const KeyBlock& block);
  Tile next_weights(const Tile& products, const KeyBlock& block);

  // The parts of that, for a kernel that does something between them: the masked scores, or on to the
  // weights.
  Tile score(const Tile& products, const KeyBlock& block) const;
  Step weigh(const Tile& products, const KeyBlock& block);
  // The weights with dropout's mask, which `weigh` has applied already. Their sums are taken without it.
  Tile drop(const Tile& weights, const KeyBlock& block) const;
  Value restarts_at(Value block) const;
  OnlineSoftmax& softmax() { return softmax_; }
  // Call this once the output holds all earlier blocks, and before it takes this step's weights.
  void prepare_output(const Step& step);

  // For each lane row, once the sweep is over.
  std::vector<RowState> states() const {
    return softmax_.finish(softmax_.progress(), target_.in_order(output.get()));
  }
  // Writes the results of a wave that has seen all of its work item's keys.
  void store();

  const WavePart part;
  TileVar output;

 private:
  void correct_output(const Values& corrections);

  Variant variant_;
  const Target& target_;
  WorkItem work_;
  Scores scores_;
  Mask mask_;
  OnlineSoftmax softmax_;
  std::optional<Segments> segments_;  // For invariant numerics.
  std::optional<Dropout> dropout_;
  Values dropout_words_;
};

}  // namespace attune::inline kernel_parts
