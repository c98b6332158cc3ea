#include "forward.h"

#include "arguments.h"
#include "dispatch.h"

namespace attune::binding {
namespace {

nb::object new_result(const Tensor& q, const Sizes& shape, Dtype dtype) {
  if (dtype == q.dtype) return q.object.attr("new_empty"_name)(shape.list());
  return q.object.attr("new_empty"_name)(shape.list(), nb::arg("dtype") = torch_dtype(dtype));
}

Tensor checked_result(const char* name, nb::handle given, const Tensor& q, const Sizes& shape, Dtype dtype) {
  if (!is_tensor(given)) raise(PyExc_TypeError, std::string(name) + " must be a tensor");
  Tensor result(given);
  require_dtype(name, result, {dtype});
  require_shape(name, result, shape);
  require_same_device(name, result, "q", q);
  return result;
}

attune_tensor new_rows(Launcher& launcher, const char* name, const Tensor& given, const Inputs& inputs,
                       int64_t tokens, int64_t channels) {
  require_dtype(name, given, {out_dtype(inputs.q)});
  require_shape(name, given, inputs.q.shape.ending(3, {tokens, inputs.keys.heads, channels}));
  return rows(launcher, name, given);
}

void enqueue_append(Launcher& launcher, const KernelPlan& plan, const Inputs& inputs,
                    const attune_launch_args& args) {
  const Tensor &k_new = *inputs.options.k_new, &v_new = *inputs.options.v_new;
  // Dense queries may be fewer or more than the new tokens.
  const int64_t tokens = inputs.q.rank() == 4 && k_new.rank() == 4 ? k_new.shape[1] : inputs.queries.tokens;
  const attune_append_args append{
      .struct_size = sizeof(append),
      .stream = args.stream,
      .batch = args.batch,
      .new_k = new_rows(launcher, "the new k", k_new, inputs, tokens, inputs.queries.channels),
      .new_v = new_rows(launcher, "the new v", v_new, inputs, tokens, inputs.keys.value_channels),
      .new_tokens = {tokens, args.queries.cu_seqlens},
      .kv = args.kv,
      .workspace = args.workspace,
      .workspace_bytes = args.workspace_bytes};
  check(unlocked(attune_append, plan.handle, &append));
  raise_if_bad(launcher, plan, inputs, args);
}

void require_new_pair(const Options& options) {
  require(options.k_new.has_value() == options.v_new.has_value(), "new keys and new values go together");
}

void attend_once(nb::handle device, const Inputs& inputs, const Results& results, bool invariant) {
  require_new_pair(inputs.options);
  Launcher launcher(device);
  const nb::object plan =
      find_plan(device, inputs, {.invariant = invariant, .checks_indices = will_check(device)});
  const auto& list = inputs.options.work_list;
  if (list) "attune._work_lists"_module.attr("require_list_of"_name)(plan, "work_list", list->object);
  enqueue_forward(launcher, plan_in(plan), inputs, results, {.work_list = list});
  launcher.finish();
}

}  // namespace

Results::Results(const Tensor& q, const Tensor& k, const Tensor& v, nb::handle given_out,
                 nb::handle given_lse)
    : out(given_out.is_none() ? Tensor(new_result(q, out_shape(q, k, v), out_dtype(q)))
                              : checked_result("out", given_out, q, out_shape(q, k, v), out_dtype(q))) {
  if (!given_lse.is_none()) lse = checked_result("lse", given_lse, q, lse_shape(q), Dtype::kFp32);
}

void enqueue_forward(Launcher& launcher, const KernelPlan& plan, const Inputs& inputs, const Results& results,
                     const Scratch& scratch) {
  require_new_pair(inputs.options);
  attune_launch_args args = launch_args(launcher, inputs, results.out, results.lse, Access::kWritten);
  args.workspace_bytes = plan.info.workspace_bytes;
  args.workspace =
      scratch.workspace ? launcher.address(*scratch.workspace) : launcher.workspace(args.workspace_bytes);
  if (scratch.work_list) args.work_list = launcher.address(*scratch.work_list);
  if (inputs.options.k_new) enqueue_append(launcher, plan, inputs, args);
  if (results.out.elements() == 0) return;
  check(unlocked(attune_launch, plan.handle, &args));
  raise_if_bad(launcher, plan, inputs, args);
}

void enqueue_list(Launcher& launcher, const KernelPlan& plan, const Inputs& inputs, const Tensor& list) {
  attune_work_list_args args = work_list_args(launcher, inputs);
  args.work_list = launcher.address(list, Access::kWritten);
  args.work_list_bytes = list.elements();
  check(unlocked(attune_build_work_list, plan.handle, &args));
}

void raise_if_bad(const Launcher& launcher, const KernelPlan& plan, const Inputs& inputs,
                  const attune_launch_args& args) {
  if ((plan.desc.options & ATTUNE_OPTION_CHECK_INDICES) == 0) return;
  if (!is_true("attune._index_check"_module.attr("can_check")(launcher.device()))) return;
  const attune_status status =
      unlocked(attune_check_result, plan.handle, args.stream, args.workspace, args.batch);
  if (status != ATTUNE_BAD_INDEX) return check(status);
  "attune._index_check"_module.attr("raise_finding")(attune_last_error(), inputs.options.given,
                                                     args.kv.page_ids_size * inputs.keys.tokens);
}

bool needs_gradients(const Tensor& q, const Tensor& k, const Tensor& v, nb::handle out,
                     const Options& options) {
  if (!is_true("torch"_module.attr("is_grad_enabled"_name)())) return false;
  const auto is_learned = [](nb::handle tensor) {
    return !tensor.is_none() && is_true(tensor.attr("requires_grad"_name));
  };
  return options.requires_gradients() || is_learned(q.object) || is_learned(k.object) ||
         is_learned(v.object) || is_learned(out);
}

void attend(nb::handle out, nb::handle lse, nb::handle q, nb::handle k, nb::handle v, bool invariant,
            const nb::dict& options) {
  const Tensor queries(q), keys(k), values(v);
  const Options parsed(options);
  const Inputs inputs(queries, keys, values, parsed);
  attend_once(device_of(queries), inputs, Results(queries, keys, values, out, lse), invariant);
}

nb::object attend_directly(nb::handle q, nb::handle k, nb::handle v, nb::handle out, bool with_lse,
                           const nb::dict& options) {
  if (!Options::are_plain(options) || !runs_directly(std::array{q, k, v, out})) return nb::none();
  const Tensor queries(q), keys(k), values(v);
  const Options parsed(options);
  if ((parsed.scalar_bits & ATTUNE_SCORE_DROPOUT) != 0 || needs_gradients(queries, keys, values, out, parsed))
    return nb::none();
  const Inputs inputs(queries, keys, values, parsed);
  const nb::object lse = with_lse ? new_result(queries, lse_shape(queries), Dtype::kFp32) : nb::none();
  const Results results(queries, keys, values, out, lse);
  attend_once(device_of(queries), inputs, results, is_true(setting("invariant"_name)));
  return nb::make_tuple(results.out.object, lse);
}

nb::object build_work_list(nb::handle out, nb::handle q, nb::handle k, nb::handle v, bool invariant,
                           const nb::dict& options) {
  const Tensor queries(q), keys(k), values(v);
  const Options parsed(options);
  const Inputs inputs(queries, keys, values, parsed);
  if (!out.is_none()) require_same_device("out", Tensor(out), "q", queries);
  const nb::object device = device_of(queries);
  Launcher launcher(device);
  const nb::object plan =
      find_plan(device, inputs, {.invariant = invariant, .checks_indices = will_check(device)});
  nb::object list = "attune._work_lists"_module.attr("list_for"_name)(plan, device, out);
  enqueue_list(launcher, plan_in(plan), inputs, Tensor(list));
  launcher.finish();
  return list;
}

}  // namespace attune::binding
