// The kernels. Each template adds one entry to a module.
#pragma once

#include "core/kernel.h"
#include "generator/builder.h"
#include "templates/variant.h"

namespace attune {

void prefill(ir::Builder& b, const Variant& variant);
void decode(ir::Builder& b, const Variant& variant);
void combine(ir::Builder& b, const Variant& variant);
void build_list(ir::Builder& b, const Variant& variant);
int list_shared_bytes();

// Adds one of a legal variant's entry points.
void build_entry(ir::Builder& b, const Variant& variant, Role role);

// How they are launched: a Kernel with everything but its code.
Kernel describe_kernel(const Variant& variant);

}  // namespace attune
