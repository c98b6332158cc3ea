// The backward pass, merge, and append by slot. attune/_native.pyi describes them.
#pragma once

#include "host.h"

namespace attune::binding {

nb::tuple backward(nb::handle tensors, bool invariant, const nb::dict& options, uint64_t spare_bytes);
void merge(nb::handle out, nb::handle lse, nb::handle out_a, nb::handle lse_a, nb::handle out_b,
           nb::handle lse_b);
void append(nb::handle k, nb::handle v, nb::handle k_new, nb::handle v_new, nb::handle slots,
            const nb::dict& descales);

}  // namespace attune::binding
