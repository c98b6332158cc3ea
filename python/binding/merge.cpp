#include "arguments.h"
#include "other_calls.h"
#include "plans.h"

namespace attune::binding {

void merge(nb::handle out, nb::handle lse, nb::handle out_a, nb::handle lse_a, nb::handle out_b,
           nb::handle lse_b) {
  const Tensor result(out);
  const int64_t channels = result.shape[-1];
  const Keys like_rows{.storage = ATTUNE_KV_PACKED, .heads = result.shape[-2], .value_channels = channels};
  const nb::object device = device_of(result);
  Launcher launcher(device);
  const nb::object plan =
      find_merging_plan(device, describe_cache(result.dtype, result.dtype, channels, like_rows));
  const attune_merge_args args{.struct_size = sizeof(args),
                               .stream = launcher.stream(),
                               .batch = int32("the batch", result.rank() == 4 ? result.shape[0] : 1),
                               .tokens = int32("the number of tokens", result.shape[-3]),
                               .o_a = rows(launcher, "out_a", Tensor(out_a)),
                               .lse_a = row_values(launcher, "lse_a", Tensor(lse_a)),
                               .o_b = rows(launcher, "out_b", Tensor(out_b)),
                               .lse_b = row_values(launcher, "lse_b", Tensor(lse_b)),
                               .o = rows(launcher, "out", result, Access::kWritten),
                               .lse = row_values(launcher, "lse", Tensor(lse), Access::kWritten)};
  check(unlocked(attune_merge, plan_in(plan).handle, &args));
  launcher.finish();
}

}  // namespace attune::binding
