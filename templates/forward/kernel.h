// What the prefill and decode kernels share: their entry, their target, and the loop over their work.
#pragma once

#include <functional>

#include "templates/attention/attention.h"
#include "templates/attention/kv_source.h"
#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

// A wave's part of each: its rows of Q, and its keys and channels of a step's blocks.
struct Qkv {
  Operand q, k, v;
};

// For a sweep with no lag: weighs a block's `products` of Q and K, and adds the weighted V to the output.
void weigh_and_add(Target& target, Attention& attention, const Tile& products, const Operand& v,
                   const KeyBlock& block);

// A sweep with no lag. `step` makes each block's products.
void sweep_in_order(Target& target, const Sweep& sweep, const std::function<void(Value block)>& step);

// The name and the launch bounds of a variant's attention kernel.
ir::Entry attention_entry(const Variant& variant);

// What the computing waves do for each work item. If the item has keys, this must sweep them once.
using ItemBody = std::function<void(Target&, const Qkv&, const WorkItem&, Attention&)>;
// Adds that kernel.
void build_attention(Builder& b, const Variant& variant, const ItemBody& body);

}  // namespace attune::inline kernel_parts
