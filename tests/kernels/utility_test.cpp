// Merge, append and the check of indices, through the C API.
#include <climits>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "device_support.h"
#include "through_api.h"
#include "tuner/verify/cases.h"
#include "tuner/verify/elements.h"
#include "under_test.h"

namespace attune {
namespace {

using Catch::Contains;

// The utility kernels depend on the Problem alone, and only on what `key_of` keeps of it.
KernelFilter one_for_each(const std::function<std::optional<Problem>(const Problem&)>& key_of) {
  return [key_of, seen = std::set<std::pair<Arch, Problem>>()](const Kernel& kernel) mutable {
    const std::optional<Problem> key = key_of(kernel.problem);
    return is_decode(kernel) && key && seen.emplace(kernel.arch, *key).second;
  };
}

std::optional<Problem> output_of(const Problem& problem) {
  return Problem{.dtype = problem.output_dtype(), .head_dim_v = problem.head_dim_v};
}

// O is [batch, head, token, channel], so that its rows are in the LSE's order.
struct Partial {
  std::vector<float> o, lse;
};

Partial merged(const Gpu& gpu, const Kernel& kernel, const Shape& shape, const Partial& a, const Partial& b,
               bool in_place) {
  Problem problem = kernel.problem;
  if (problem.paged() && problem.page_size == kAnyPageSize) problem.page_size = 16;
  const DataType dtype = problem.output_dtype();
  const ApiPlan plan(gpu, kernel, plan_desc(problem, {1, shape.heads_q, 1, 1, 1}));
  const Buffer o_a = Buffer::holding(gpu, encoded(dtype, a.o)),
               o_b = Buffer::holding(gpu, encoded(dtype, b.o));
  const Buffer lse_a = Buffer::holding(gpu, a.lse), lse_b = Buffer::holding(gpu, b.lse);
  const Buffer new_o(gpu, o_a.size_bytes()), new_lse(gpu, lse_a.size_bytes());
  const Buffer &o = in_place ? o_a : new_o, &lse = in_place ? lse_b : new_lse;
  const int64_t row_bytes = problem.head_dim_v * int64_t{2}, tokens = shape.seqlen_q,
                rows = tokens * shape.heads_q;
  const auto tensor = [&](const Buffer& of) {
    return attune_tensor{of.pointer(), rows * row_bytes, row_bytes, tokens * row_bytes};
  };
  const auto floats = [&](const Buffer& of) {
    return attune_lse{pointer_to<float>(of.address()), rows * 4, tokens * 4};
  };
  const attune_merge_args args{sizeof(args),  nullptr,     shape.batch,   shape.seqlen_q, tensor(o_a),
                               floats(lse_a), tensor(o_b), floats(lse_b), tensor(o),      floats(lse)};
  must(attune_merge(plan.get(), &args));
  Partial result{.lse = contents<float>(gpu, lse)};
  for (uint16_t bits : contents<uint16_t>(gpu, o)) result.o.push_back(decode(dtype, bits));
  return result;
}

TEST_CASE("merging weighs two results by their LSEs, also in place") {
  for_each_kernel(one_for_each(output_of), [](const Gpu& gpu, const Kernel& kernel) {
    const Shape shape{2, 3, 1, 7};
    const size_t rows = size_t{2} * 3 * 7, channels = kernel.problem.head_dim_v;
    const DataType dtype = kernel.problem.output_dtype();
    std::mt19937 random(channels);
    std::normal_distribution<float> normal;
    Partial a, b;
    for (Partial* part : {&a, &b}) {
      for (size_t row = 0; row < rows; ++row)
        part->lse.push_back(normal(random) * (row % 5 == 0 ? 300.0F : 2.0F));
      for (size_t at = 0; at < rows * channels; ++at) part->o.push_back(round_to(dtype, normal(random)));
    }
    const double half_ulp = dtype == DataType::kBf16 ? 0x1p-8 : 0x1p-11;
    for (bool in_place : {false, true}) {
      const Partial result = merged(gpu, kernel, shape, a, b, in_place);
      int wrong = 0;
      for (size_t at = 0; at < rows * channels; ++at) {
        const size_t row = at / channels;
        const double larger = std::max(a.lse[row], b.lse[row]);
        const double weight_a = std::exp(a.lse[row] - larger), weight_b = std::exp(b.lse[row] - larger);
        const double o = (weight_a * a.o[at] + weight_b * b.o[at]) / (weight_a + weight_b);
        wrong += !(std::abs(result.o[at] - o) <= half_ulp * std::abs(o) + 1e-5);
        wrong += result.lse[row] != Approx(larger + std::log(weight_a + weight_b)).epsilon(1e-6).margin(1e-5);
      }
      CHECK(wrong == 0);
    }
  });
}

TEST_CASE("merging takes either infinity for an empty result, and leaves the other exactly as it was") {
  for_each_kernel(one_for_each(output_of), [](const Gpu& gpu, const Kernel& kernel) {
    const auto rows = [&](const std::vector<float>& o, const std::vector<float>& lse) {
      Partial part{.lse = lse};
      for (float value : o) part.o.insert(part.o.end(), kernel.problem.head_dim_v, value);
      return part;
    };
    const Partial result = merged(
        gpu, kernel, {1, 1, 1, 5}, rows({0, 0, 3, NAN, NAN}, {-INFINITY, -INFINITY, 1.5, INFINITY, INFINITY}),
        rows({0, 3, NAN, 3, NAN}, {-INFINITY, 1.5, -INFINITY, 1.5, -INFINITY}), false);
    const Partial expected = rows({0, 3, 3, 3, 0}, {-INFINITY, 1.5, 1.5, 1.5, -INFINITY});
    CHECK(result.o == expected.o);
    CHECK(result.lse == expected.lse);
  });
}

TEST_CASE("attention's results over 16 keys of 0 and 48 keys of 1 merge to 0.75") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const auto attend = [&](int keys, float value) {
      Inputs inputs(kernel.problem, 1, 1, {{1, keys}});
      for (int key = 0; key < keys; ++key) std::ranges::fill(inputs.v(0, key, 0), value);
      const RowResult row = run(gpu, kernel, inputs).at({});
      return Partial{{row.o.begin(), row.o.end()}, {static_cast<float>(row.lse)}};
    };
    const Partial result = merged(gpu, kernel, {}, attend(16, 0), attend(48, 1), false);
    CHECK(result.o == std::vector<float>(kernel.problem.head_dim_v, 0.75));
    CHECK(result.lse[0] == Approx(4.158883).margin(1e-5));
  });
}

std::string cache_bytes(const Gpu& gpu, const Problem& problem, const DeviceBatch& batch) {
  const Layout& layout = batch.layout();
  std::string k =
      bytes_at(gpu, pointer_to(address_of(batch.call().kv.k.data) - address_of(layout.call.kv.k.data)),
               layout.k_bytes);
  if (layout.v_shares_k_buffer || problem.v_in_k) return k;
  return k + bytes_at(gpu, pointer_to(address_of(batch.call().kv.v.data) - address_of(layout.call.kv.v.data)),
                      layout.v_bytes);
}

// New K and V, laid out like a batch's queries.
class NewTokens {
 public:
  // Draws them, and makes them the last keys of `inputs`, as a cache should come to hold them.
  NewTokens(const Gpu& gpu, const DeviceBatch& batch, Inputs& inputs, const std::function<float()>& draw) {
    const Problem& problem = inputs.problem();
    const attune_launch_args launch = batch.call();
    const std::vector<int32_t>& offsets = batch.layout().cu_seqlens_q;
    const int64_t heads = inputs.shape().heads_kv, tokens = launch.queries.tokens;
    const auto fill = [&](bool is_k, Buffer& buffer) {
      const int64_t channels = is_k ? problem.head_dim : problem.head_dim_v;
      std::vector<float> values(tokens * (offsets.empty() ? launch.batch : 1) * heads * channels, NAN);
      for (const auto& [sequence, position, head] : inputs.rows()) {
        if (head >= heads) continue;
        const int key = inputs.lengths()[sequence].kv - inputs.lengths()[sequence].q + position;
        const float descale =
            is_fp8(problem.kv_dtype()) ? (is_k ? inputs.k_descale : inputs.v_descale)(sequence, head) : 1;
        int64_t at = (((offsets.empty() ? sequence * tokens : offsets[sequence]) + position) * heads + head) *
                     channels;
        for (float& stored : is_k ? inputs.k(sequence, key, head) : inputs.v(sequence, key, head)) {
          values[at] = round_to(problem.output_dtype(), draw());
          stored = values[at++] / descale;
        }
      }
      buffer = Buffer::holding(gpu, encoded(problem.output_dtype(), values));
      return attune_tensor{buffer.pointer(), offsets.empty() ? tokens * heads * channels * 2 : 0,
                           heads * channels * 2, channels * 2};
    };
    args = {.struct_size = sizeof(args),
            .batch = launch.batch,
            .new_k = fill(true, k_),
            .new_v = problem.v_in_k ? attune_tensor{} : fill(false, v_),
            .new_tokens = launch.queries,
            .kv = launch.kv};
  }

  attune_append_args args;

 private:
  Buffer k_, v_;
};

// A DeviceBatch leaves out the keys that no query sees, and these Problems can hide a query's own.
bool hides_last_keys(const Problem& problem) {
  return problem.key_mask || problem.corner == Corner::kTopLeft;
}

std::optional<Problem> storage_of(const Problem& problem) {
  if (hides_last_keys(problem)) return std::nullopt;
  return Problem{problem.dtype, problem.head_dim, problem.head_dim_v, problem.kv,     problem.page_size,
                 false,         Numerics::kFast,  problem.cache,      problem.layout, problem.v_in_k};
}

TEST_CASE("appending changes the new tokens' bytes of the cache, in each layout, and no others") {
  for_each_kernel(one_for_each(storage_of), [](const Gpu& gpu, const Kernel& kernel) {
    std::mt19937 random(kernel.problem.head_dim);
    // From below fp8's least value to above its greatest.
    const auto draw = [&] {
      return std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 26) - 14);
    };
    std::vector<Case> cases = edge_cases(kernel);
    cases.resize(4);
    for (Case& spec : cases) {
      for (Lengths& length : spec.lengths) length.q = std::min({length.q, length.kv, 19});
      INFO(to_string(spec));
      Inputs inputs = make_inputs(kernel, spec);
      const DeviceBatch batch(gpu, inputs, spec.placement);
      const bool checked = spec.seed % 2 == 0;
      const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1, checked ? ATTUNE_OPTION_CHECK_INDICES : 0));
      const NewTokens added(gpu, batch, inputs, draw);
      const attune_append_args args = plan.with_workspace(added.args);
      must(attune_append(plan.get(), &args));
      if (checked) must(plan.check_result(args.batch));
      const bool same = cache_bytes(gpu, kernel.problem, batch) ==
                        cache_bytes(gpu, kernel.problem, DeviceBatch(gpu, inputs, spec.placement));
      CHECK(same);
    }
  });
}

TEST_CASE(
    "appending to fp8 rounds to even, clamps, keeps NaN, and never makes FNUZ's NaN of a small number") {
  const auto wanted = [](const Kernel& kernel) {
    return is_decode(kernel) && kernel.problem.cache != CacheType::kSame &&
           kernel.problem.dtype == DataType::kBf16 && !kernel.problem.key_mask &&
           kernel.problem.layout == KvLayout::kRows;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const std::array<float, 10> values = {1, 224, 1.0625, 1.1875, 1e9, -INFINITY, -1e-9, -0.0, 0x1p-9, NAN};
    const bool fnuz = kernel.problem.kv_dtype() == DataType::kE4m3fnuz;
    Inputs inputs(kernel.problem, 1, 1, {{1, 1}});
    const DeviceBatch batch(gpu, inputs, {});
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1));
    size_t drawn = 0;
    const NewTokens added(gpu, batch, inputs, [&] { return values[drawn++ % values.size()]; });
    must(attune_append(plan.get(), &added.args));
    const std::string stored =
        cache_bytes(gpu, kernel.problem, batch).substr(batch.layout().key_offset(0, 0, 0), values.size());
    CHECK(stored.substr(0, 9) ==
          std::string(fnuz ? "\x40\x7E\x40\x42\x7F\xFF\x00\x00\x02" : "\x38\x76\x38\x3A\x7E\xFE\x80\x80\x01",
                      9));
    CHECK(std::isnan(decode(kernel.problem.kv_dtype(), static_cast<uint8_t>(stored.back()))));
  });
}

TEST_CASE("every form of the C API's arguments is right, and passes the check") {
  size_t turn = 0;
  for_each_kernel(one_for_each([](const Problem& problem) { return problem; }), [&](const Gpu& gpu,
                                                                                    const Kernel& kernel) {
    const std::vector<Case> cases = edge_cases(kernel);
    // Where there is a window, the last case has invalid ids behind it.
    for (const Case& spec : {cases[++turn % 3], cases.back()}) {
      INFO(to_string(spec));
      const Inputs inputs = make_inputs(kernel, spec);
      const DeviceBatch batch(gpu, inputs, spec.placement);
      const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), spec.splits, ATTUNE_OPTION_CHECK_INDICES));
      plan.launch(batch.call());
      must(plan.check_result(inputs.shape().batch));
      expect_right(compare(inputs, batch.read_all()));
    }
  });
}

TEST_CASE("a dense batch may be shorter than the plan's bound, and have all of its tokens") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 2, 1, {{3, 200}, {3, 200}, {3, 200}});
    inputs.randomize(2);
    const DeviceBatch batch(gpu, inputs,
                            {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kLengths});
    attune_plan_desc desc = desc_for(batch.layout(), 2);
    desc.max_batch = 4;
    desc.max_seqlen_q = desc.max_tokens_q = 9;
    const ApiPlan plan(gpu, kernel, desc);
    plan.launch(batch.call());
    gpu.synchronize();
    expect_right(compare(inputs, batch.read_all()));
  });
}

// Two sequences, the first of which gets one bad index at a time.
class Spoiler {
 public:
  Spoiler(const Gpu& gpu, const Kernel& kernel, Indexing indexing)
      : gpu_(gpu),
        kernel_(kernel),
        inputs_(kernel.problem, 2, 1, {{2, 300}, {1, 20}}),
        placement_{.q_indexing = indexing,
                   .kv_indexing = indexing,
                   .kv_starts = takes_kv_starts(kernel.problem) ? std::vector{3, 0} : std::vector<int32_t>{}},
        layout(inputs_, placement_) {
    inputs_.randomize(1);
  }

  using Field = std::function<const int32_t*&(attune_launch_args&)>;

  void expect_found(const Field& field, std::vector<int32_t> array, size_t index, int32_t value,
                    const std::string& name) const {
    if (array.empty()) return;
    CAPTURE(name, index, value);
    array[index] = value;
    const Buffer spoiled = Buffer::holding(gpu_, array);
    const DeviceBatch batch(gpu_, inputs_, placement_);
    attune_launch_args args = batch.call();
    field(args) = pointer_to<int32_t>(spoiled.address());
    const ApiPlan plan(gpu_, kernel_, desc_for(layout, 2, ATTUNE_OPTION_CHECK_INDICES));
    plan.launch(args);
    CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
    CHECK_THAT(attune_last_error(),
               Contains("sequence 0: " + name) && Contains(" is " + std::to_string(value) + ","));
    Results results = batch.read_all();
    CHECK(std::isnan(results.at({}).lse));
    std::erase_if(results, [](const auto& result) { return result.first.sequence == 0; });
    expect_right(compare(inputs_, results));
  }

 private:
  const Gpu& gpu_;
  const Kernel& kernel_;
  Inputs inputs_;
  Placement placement_;

 public:
  Layout layout;
};

TEST_CASE("the check names a bad length or page id, and the launch skips only its sequence") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (problem.head_dim > 64 || problem.corner == Corner::kTopLeft || problem.key_mask) return std::nullopt;
    return Problem{.kv = problem.kv,
                   .page_size = std::min(problem.page_size, 1),
                   .window_left = std::min(problem.window_left, 0),
                   .sink_tokens = std::min(problem.sink_tokens, 1)};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    for (const auto& [indexing, bad] : {std::pair(Indexing::kOffsets, -7),
                                        {Indexing::kOffsetsAndLengths, INT_MAX},
                                        {Indexing::kLengths, 1 << 20}}) {
      const Spoiler spoiler(gpu, kernel, indexing);
      const Layout& layout = spoiler.layout;
      const auto spoil_first = [&](const std::vector<int32_t>& array, const char* name,
                                   const Spoiler::Field& field) {
        spoiler.expect_found(field, array, 0, bad, name);
      };
      spoil_first(layout.cu_seqlens_q, "cu_seqlens[0] of the queries",
                  [](auto& args) -> auto& { return args.queries.cu_seqlens; });
      spoil_first(layout.seq_lens_q, "seq_lens[0] of the queries",
                  [](auto& args) -> auto& { return args.queries.seq_lens; });
      spoil_first(layout.cu_seqlens_k, "cu_seqlens[0] of the keys",
                  [](auto& args) -> auto& { return args.kv.sequences.cu_seqlens; });
      spoil_first(layout.seq_lens, "seq_lens[0] of the keys",
                  [](auto& args) -> auto& { return args.kv.sequences.seq_lens; });
      spoil_first(layout.kv_starts, "kv_starts[0]", [](auto& args) -> auto& { return args.kv.kv_starts; });
      spoil_first(layout.kv_indptr, "kv_indptr[0]", [](auto& args) -> auto& { return args.kv.kv_indptr; });
      spoil_first(layout.kv_last_page_len, "kv_last_page_len[0]",
                  [](auto& args) -> auto& { return args.kv.kv_last_page_len; });
      if (!kernel.problem.paged()) continue;
      // The first key that a query sees, and the last.
      const Reach reach = reach_of(kernel.problem, {2, 300}, 0);
      for (int key : {reach.sinks.size() > 0 ? 0 : reach.window.begin, reach.window.begin, 299}) {
        const int entry = (layout.kv_indptr.empty() ? 0 : layout.kv_indptr[0]) +
                          (key + (layout.kv_starts.empty() ? 0 : 3)) / layout.problem.page_size;
        spoiler.expect_found([](auto& args) -> auto& { return args.kv.page_ids; }, layout.block_table, entry,
                             bad, "the page id at [" + std::to_string(entry) + "]");
      }
    }
  });
}

TEST_CASE("the check keeps each sequence's bits within the tree mask") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    return problem.tree_mask ? std::optional(Problem{.kv = problem.kv}) : std::nullopt;
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(gpu, kernel, Indexing::kOffsets);
    const auto offsets = [](attune_launch_args& args) -> auto& {
      args.tree_mask_bytes = 75 + 3;  // Those of the two sequences.
      return args.tree_mask_offsets;
    };
    for (int bad : {-1, 4, INT_MAX}) {
      spoiler.expect_found(offsets, {0, 75}, 0, bad, "tree_mask_offsets[0]");
    }
  });
}

TEST_CASE("the check holds lengths to the plan's bounds, and stops an append through a bad page id") {
  const auto wanted = [](const Kernel& kernel) {
    return is_plain(kernel) && is_decode(kernel) && kernel.problem.head_dim == 64 &&
           kernel.problem.page_size == 16;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 1, 1, {{1, 5}, {3, 40}});
    const DeviceBatch batch(gpu, inputs, {});
    const attune_plan_desc desc = desc_for(batch.layout(), 1, ATTUNE_OPTION_CHECK_INDICES);
    for (auto bound : {&attune_plan_desc::max_seqlen_q, &attune_plan_desc::max_seqlen_kv}) {
      attune_plan_desc tight = desc;
      --(tight.*bound);
      const ApiPlan plan(gpu, kernel, tight);
      plan.launch(batch.call());
      CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
      CHECK_THAT(attune_last_error(), Contains("sequence 1: the number of") &&
                                          Contains("from 0 to " + std::to_string(tight.*bound)));
    }
    const ApiPlan plan(gpu, kernel, desc);
    const std::string before = cache_bytes(gpu, kernel.problem, batch);
    const NewTokens added(gpu, batch, inputs, [] { return 1.0F; });
    attune_append_args args = plan.with_workspace(added.args);
    const Buffer table =
        Buffer::holding(gpu, std::vector<int32_t>(batch.layout().block_table.size(), args.kv.pages));
    args.kv.page_ids = pointer_to<int32_t>(table.address());
    must(attune_append(plan.get(), &args));
    CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
    CHECK_THAT(attune_last_error(), Contains("sequence 0: the page id at [0]"));
    CHECK((cache_bytes(gpu, kernel.problem, batch) == before));
  });
}

}  // namespace
}  // namespace attune
