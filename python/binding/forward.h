// Attention's forward pass, and its work list.
#pragma once

#include "plans.h"

namespace attune::binding {

struct Results {
  // Checks those that are given, and makes `out` if it is None.
  Results(const Tensor& q, const Tensor& k, const Tensor& v, nb::handle given_out, nb::handle given_lse);

  Tensor out;
  std::optional<Tensor> lse;
};

// Memory that a caller keeps from one launch to the next. What is missing is found as in any other call.
struct Scratch {
  std::optional<Tensor> workspace, work_list;
};

// Enqueues the append, if there are new keys, and attention.
void enqueue_forward(Launcher& launcher, const KernelPlan& plan, const Inputs& inputs, const Results& results,
                     const Scratch& scratch);
void enqueue_list(Launcher& launcher, const KernelPlan& plan, const Inputs& inputs, const Tensor& list);
// If the plan checks indices: waits for the last append or launch that had these arguments, and raises what
// it found.
void raise_if_bad(const Launcher& launcher, const KernelPlan& plan, const Inputs& inputs,
                  const attune_launch_args& args);

// Whether autograd would have to record a call.
bool needs_gradients(const Tensor& q, const Tensor& k, const Tensor& v, nb::handle out,
                     const Options& options);

// For Python. attune/_native.pyi describes them.
void attend(nb::handle out, nb::handle lse, nb::handle q, nb::handle k, nb::handle v, bool invariant,
            const nb::dict& options);
nb::object attend_directly(nb::handle q, nb::handle k, nb::handle v, nb::handle out, bool with_lse,
                           const nb::dict& options);
nb::object build_work_list(nb::handle out, nb::handle q, nb::handle k, nb::handle v, bool invariant,
                           const nb::dict& options);

}  // namespace attune::binding
