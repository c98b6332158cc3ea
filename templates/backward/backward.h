// The backward pass's entry points, which core/backward_args.h describes.
#pragma once

#include "core/kernel.h"
#include "generator/builder.h"
#include "templates/variant.h"

namespace attune {

// Its name and launch bounds.
ir::Entry backward_entry(const Variant& variant, Role role);

void row_deltas(ir::Builder& b, const Variant& variant);
void clear_gradients(ir::Builder& b, const Variant& variant);
void sink_gradients(ir::Builder& b, const Variant& variant);
void key_gradients(ir::Builder& b, const Variant& variant, bool spills);
void query_gradients(ir::Builder& b, const Variant& variant);
void spilled_query_gradients(ir::Builder& b, const Variant& variant);

}  // namespace attune
