#include "races.h"

#include <fmt/format.h>

#include "tuner/verify/made_up_functions.h"

namespace attune {
namespace {

constexpr Shape kPrefill{.batch = 2, .heads_q = 16, .heads_kv = 16, .seqlen_q = 8192, .seqlen_kv = 8192};
constexpr Shape kDecode{.batch = 64, .heads_q = 32, .heads_kv = 8, .seqlen_q = 1, .seqlen_kv = 8192};
constexpr int kTopKeys = 2048;

// The cap is that of the built-in softcap's Bench, and i0 is 0.
Entrant with_functions(const std::string& name, const std::string& keys, const Shape& shape) {
  const Problem problem = parse_problem(keys);
  FunctionValues values(problem);
  if (problem.score_mod) values.floats[0] = scalar_features().front().samples.back();
  values.ints[0] = 0;
  if (problem.has_block_map())
    values.block_map = block_map_of_mask(problem, shape, values, /*places_per_side=*/2);
  return {name, problem, {.functions = values}, problem.mask_mod && !shape.is_decode() ? 0.5 : 1};
}

void add_functions(std::vector<Race>& all, const std::string& step, const std::string& storage,
                   const Shape& shape) {
  const auto entrant = [&](const std::string& name, const std::string& keys) {
    return with_functions(name, storage + keys, shape);
  };
  all.push_back({"causal " + step,
                 shape,
                 {entrant("built in", "causal=1"), entrant("k<=p", "mask_mod=k<=p"),
                  entrant("k<=p+i0", "mask_mod=k<=p+i0"),
                  entrant("k<=p+i0 with a block map", "mask_mod=k<=p+i0,block_queries=128,block_keys=128")}});
  all.push_back({"softcap " + step,
                 shape,
                 {entrant("built in", "causal=1,softcap=1"),
                  entrant("softcap(score,f0)", "causal=1,score_mod=softcap(score,f0)")}});
}

Race block_map_against_dense(const Shape& shape) {
  constexpr double kShare = 0.15;
  const Problem problem{.block_queries = 128, .block_keys = 128};
  FunctionValues values(problem);
  values.block_map = block_map_keeping(problem, shape, kShare);
  return {fmt::format("block map, {} tokens, {}/{} heads", shape.seqlen_q, shape.heads_q, shape.heads_kv),
          shape,
          {{"dense", {}}, {"15% of the blocks", problem, {.functions = values}, kShare}}};
}

// Each query is a sequence, with a list of its own. With no `pool_slots`, no two lists share a token.
Entrant top_keys(const std::string& name, const std::string& keys, int64_t pool_slots = 0) {
  return {name,
          parse_problem("head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,page_size=64,sparse=tokens," + keys),
          {.pool_slots = pool_slots}};
}

}  // namespace

std::vector<Race> races(Arch arch) {
  std::vector<Race> all;
  add_functions(all, "prefill", "", kPrefill);
  add_functions(all, "decode", "kv=paged,page_size=16,", kDecode);
  for (const Shape& shape : {kPrefill, Shape{2, 16, 4, 8192, 8192}, Shape{1, 16, 4, 16384, 16384}})
    all.push_back(block_map_against_dense(shape));

  const std::string fp8 = to_string(fp8_dialect(arch));
  for (int batch : {64, 256}) {
    all.push_back({fmt::format("sparse decode of {}", batch),
                   {batch, 16, 1, 1, kTopKeys},
                   {top_keys("bf16", "dtype=bf16"), top_keys("fp8 cache", "cache=" + fp8),
                    top_keys("record v3.2", "record=v3.2,cache=" + fp8)}});
  }
  all.push_back({"sparse prefill with 128 heads",
                 {4096, 128, 1, 1, kTopKeys},
                 {top_keys("bf16, of 8192 tokens", "dtype=bf16", 8192),
                  top_keys("bf16, of 131072 tokens", "dtype=bf16", 131072)}});
  constexpr int kPromptTokens = 8148;
  all.push_back({"sparse prefill with 16 heads",
                 {kPromptTokens, 16, 1, 1, kTopKeys},
                 {top_keys("fp8 cache", "cache=" + fp8, kPromptTokens),
                  top_keys("fp8 throughout", "dtype=" + fp8, kPromptTokens)}});
  return all;
}

}  // namespace attune
