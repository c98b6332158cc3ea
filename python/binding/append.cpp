#include "arguments.h"
#include "other_calls.h"
#include "plans.h"

namespace attune::binding {
namespace {

// Of a latent cache, whose V is no tensor of its own. Any width would do, since an append does not use it.
constexpr int64_t kMostValueChannels = 512;

Keys checked_cache(const Tensor& k, const std::optional<Tensor>& v, const Tensor& k_new) {
  require(k_new.rank() == 3, "k_new must be [tokens, heads, dim]");
  require_dtype("k_new", k_new, {Dtype::kBf16, Dtype::kFp16});
  require_dtype("k", k, {k_new.dtype, Dtype::kE4m3fn, Dtype::kE4m3fnuz});
  require_same_device("k_new", k_new, "k", k);
  if (v) {
    require(v->rank() >= 4, "v must be pages, like k");
    require_dtype("v", *v, {k.dtype});
    require_same_device("v", *v, "k", k);
    return pages_of(k, *v, k_new.shape[-1]);
  }
  require(k.rank() == 4, "without v, k must be [pages, page size, heads, dim]");
  Keys keys = pages_of(k, k.narrowed(kMostValueChannels), k_new.shape[-1]);
  keys.hold_values = true;
  return keys;
}

Tensor checked_slots(Launcher& launcher, Tensor slots, const Tensor& k, const Tensor& k_new) {
  require_dtype("slots", slots, {Dtype::kInt64, Dtype::kInt32});
  require_same_device("slots", slots, "k", k);
  require(slots.rank() == 1 && slots.shape[0] <= k_new.shape[0],
          "slots must have one axis, and no more entries than k_new has tokens");
  if (slots.dtype == Dtype::kInt32) slots = launcher.hold(slots.object.attr("long")());
  return with_unit_stride(launcher, slots);
}

}  // namespace

void append(nb::handle k, nb::handle v, nb::handle k_new, nb::handle v_new, nb::handle slots,
            const nb::dict& descales) {
  require(v.is_none() == v_new.is_none(), "v and v_new go together");
  const Tensor key_cache(k), new_keys(k_new);
  const auto value_cache = v.is_none() ? std::nullopt : std::optional(Tensor(v));
  const Keys keys = checked_cache(key_cache, value_cache, new_keys);
  require_shape("k_new", new_keys, {new_keys.shape[0], keys.heads, new_keys.shape[2]});
  Options options(descales);
  for (const auto& [name, descale] :
       {std::pair("k_descale", &options.k_descale), std::pair("v_descale", &options.v_descale)}) {
    if (*descale) require_same_device(name, **descale, "k", key_cache);
  }
  if (keys.hold_values) options.v_descale = options.k_descale;

  const nb::object device = device_of(key_cache);
  Launcher launcher(device);
  const Tensor places = checked_slots(launcher, Tensor(slots), key_cache, new_keys);
  attune_append_args args{.struct_size = sizeof(args),
                          .stream = launcher.stream(),
                          .batch = 1,
                          .new_tokens = {.tokens = places.shape[0]}};
  if (value_cache) {
    const Tensor new_values(v_new);
    require_dtype("v_new", new_values, {new_keys.dtype});
    require_shape("v_new", new_values, new_keys.shape.ending(1, {keys.value_channels}));
    require_same_device("v_new", new_values, "k", key_cache);
    args.new_v = rows(launcher, "v_new", new_values);
  }
  if (will_check(device))
    "attune._index_check"_module.attr("check_slots")(slots, key_cache.shape[0] * keys.tokens);
  if (places.elements() == 0) return;
  const nb::object plan =
      find_appending_plan(device, describe_cache(new_keys.dtype, key_cache.dtype, new_keys.shape[-1], keys));
  args.new_k = rows(launcher, "k_new", new_keys);
  args.kv = cache_args(launcher, key_cache, value_cache ? *value_cache : key_cache, keys, 1, options,
                       Access::kWritten);
  args.slots = launcher.address<int64_t>(places);
  check(unlocked(attune_append, plan_in(plan).handle, &args));
  launcher.finish();
}

}  // namespace attune::binding
