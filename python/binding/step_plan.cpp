#include "step_plan.h"

#include <cstring>
#include <tuple>

#include "arguments.h"
#include "runtime/private_api.h"

namespace attune::binding {
namespace {

Tensor tensor_named(const char* name, nb::handle given) {
  if (!is_tensor(given)) raise(PyExc_TypeError, std::string(name) + " must be a tensor");
  return Tensor(given);
}

}  // namespace

StepPlan::StepPlan(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options)
    : options_(options),
      q_(tensor_named("q", q)),
      k_(tensor_named("k", k)),
      v_(tensor_named("v", v)),
      planned_(q_, k_, v_, options_),
      device_(device_of(q_)),
      mode_{.invariant = is_true(setting("invariant"_name)), .checks_indices = will_check(device_)},
      desc_(describe(planned_, mode_)) {
  require(!options_.work_list, "a Plan makes its own work list");
  {
    Launcher launcher(device_);
    plan_ = find_plan(device_, planned_, mode_);
    const KernelPlan& plan = plan_in(plan_);
    // The simulator's own memory lasts for one call, and shows a kernel that reads what was never written.
    if (!launcher.is_simulated()) scratch_.workspace.emplace(launcher.allocate(plan.info.workspace_bytes));
    const attune_work_list_args lengths = work_list_args(launcher, planned_);
    if (makes_work_list(plan.handle, lengths.batch, lengths.queries))
      scratch_.work_list.emplace(launcher.allocate(plan.info.work_list_bytes));
  }
  for (Tensor* tensor : {&q_, &k_, &v_}) tensor->object = nb::none();
  update();
}

void StepPlan::update() {
  if (!scratch_.work_list) return;
  Launcher launcher(device_);
  enqueue_list(launcher, plan_in(plan_), planned_, *scratch_.work_list);
  launcher.finish();
}

void StepPlan::require_as_planned(const Inputs& inputs) const {
  const attune_plan_desc desc = describe(inputs, mode_);
  const bool is_same = std::memcmp(&desc, &desc_, sizeof(desc)) == 0 && inputs.queries == planned_.queries &&
                       inputs.keys == planned_.keys;
  if (is_same) return;
  for (const auto& [name, given, planned] :
       {std::tuple("q", &inputs.q, &q_), std::tuple("k", &inputs.k, &k_), std::tuple("v", &inputs.v, &v_)}) {
    require_dtype(name, *given, {planned->dtype});
    Sizes shape = planned->shape;
    if (planned != &q_ && planned_.keys.storage != ATTUNE_KV_PACKED) shape[0] = given->shape[0];
    require_shape(name, *given, shape);
  }
  require(inputs.keys.hold_values == planned_.keys.hold_values,
          "v must be a view of k in every call of a Plan, or in none");
  refuse(
      "these options need another kernel than the Plan's; a layer may change values, and not masks or "
      "features");
}

nb::object StepPlan::call(nb::handle q, nb::handle k, nb::handle v, nb::handle out, nb::handle lse,
                          const nb::dict& layer_options) {
  std::optional<Options> replaced;
  if (!layer_options.empty()) replaced.emplace(options_).replace(layer_options);
  const Options& options = replaced ? *replaced : options_;
  const Tensor queries = tensor_named("q", q), keys = tensor_named("k", k), values = tensor_named("v", v);
  require_same_device("q", queries, "the Plan", q_);
  const Inputs inputs(queries, keys, values, options);
  require_as_planned(inputs);
  const Results results(queries, keys, values, out, lse);
  if (needs_gradients(queries, keys, values, out, options))
    raise(PyExc_NotImplementedError,
          "a Plan has no backward pass; call it under torch.no_grad(), or train with attention()");
  Launcher launcher(device_);
  enqueue_forward(launcher, plan_in(plan_), inputs, results, scratch_);
  launcher.finish();
  return results.out.object;
}

}  // namespace attune::binding
