#include "arguments.h"
#include "forward.h"
#include "other_calls.h"

namespace attune::binding {

nb::tuple backward(nb::handle tensors, bool invariant, const nb::dict& options, uint64_t spare_bytes) {
  const auto tensor = [&](const char* name) { return Tensor(tensors.attr(name)); };
  const auto if_given = [&](const char* name) {
    return tensors.attr(name).is_none() ? std::nullopt : std::optional(tensor(name));
  };
  const Tensor given_q = tensor("q"), k = tensor("k"), v = tensor("v");
  const nb::object device = device_of(given_q);
  Launcher launcher(device);
  const Tensor q = streamable(launcher, given_q);
  const Options parsed(options);
  Inputs inputs(q, k, v, parsed);
  inputs.keys.hold_values = false;
  const nb::object found = find_plan(
      device, inputs, {.invariant = invariant, .backward = true, .checks_indices = will_check(device)});
  const KernelPlan& plan = plan_in(found);
  const auto d_sinks = if_given("d_sinks"), d_bias = if_given("d_bias");

  attune_launch_args args = launch_args(launcher, inputs, tensor("out"), tensor("lse"), Access::kRead);
  // Beyond the least, only spilled scores and the partial sums of splits take room.
  const bool may_spill = q.rank() == 4 && k.rank() == 4 && !d_bias;
  if (!may_spill && plan.info.splits <= 1) spare_bytes = 0;
  args.workspace_bytes = std::min(plan.info.workspace_bytes, plan.info.least_workspace_bytes + spare_bytes);
  args.workspace = launcher.workspace(args.workspace_bytes);
  const attune_gradients gradients{
      .struct_size = sizeof(gradients),
      .d_o = rows(launcher, "d_out", streamable(launcher, tensor("d_out"))),
      .d_lse = row_values(launcher, "d_lse", if_given("d_lse")),
      .d_q = rows(launcher, "d_q", tensor("d_q"), Access::kWritten),
      .d_k = rows(launcher, "d_k", tensor("d_k"), Access::kWritten),
      .d_v = rows(launcher, "d_v", tensor("d_v"), Access::kWritten),
      .d_sinks = d_sinks ? launcher.address<float>(*d_sinks, Access::kWritten) : nullptr,
      .d_bias = d_bias && d_bias->elements() > 0 ? score_values(launcher, *d_bias, Access::kWritten)
                                                 : attune_tensor{},
      .delta = row_values(launcher, "delta", if_given("delta"), Access::kWritten)};
  check(unlocked(attune_backward, plan.handle, &args, &gradients));
  raise_if_bad(launcher, plan, inputs, args);
  launcher.finish();
  return nb::make_tuple(found, args.workspace_bytes);
}

}  // namespace attune::binding
