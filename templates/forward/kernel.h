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

// The name and the launch bounds of a variant's attention kernel.
ir::Entry attention_entry(const Variant& variant);

// What the computing waves do for each work item. If the item has keys, this must sweep them once.
using ItemBody = std::function<void(Target&, const Qkv&, const WorkItem&, Attention&)>;
// Adds that kernel.
void build_attention(Builder& b, const Variant& variant, const ItemBody& body);

}  // namespace attune::inline kernel_parts
