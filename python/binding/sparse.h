// Lists of tokens and of pages, and the pools that token lists read.
#pragma once

#include "device.h"
#include "geometry.h"

namespace attune::binding {

// The keys of a call that has token lists.
Keys listed_tokens_of(const Tensor& k, const Tensor& v, const Queries& queries, const Options& options);
// Raises ValueError unless the page lists, the second pool and the largest scores fit the call.
void check_sparse(const Inputs& inputs);

// Follows the rest of the description, whose bound on the keys it replaces with the number that are listed.
void describe_sparse(const Inputs& inputs, attune_plan_desc& desc);

// The rows of a pool, which if they are records are never copied.
attune_tensor pool_rows(Launcher& launcher, const char* name, const Tensor& pool, KvRecord record,
                        Access access);
// All but the first pool and its lists, which take the places of K and of a block table.
void bind_sparse(Launcher& launcher, const Inputs& inputs, attune_launch_args& args);

}  // namespace attune::binding
