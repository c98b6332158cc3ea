#include "tuner/doctor/problems_under_test.h"

#include <numeric>

#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

using List = std::vector<ProblemUnderTest>;

constexpr int kPacked = -1;
constexpr DataType kBf16 = DataType::kBf16, kFp16 = DataType::kFp16;
constexpr KvLayout kVectorized = KvLayout::kVectorized;

Problem make_problem(DataType dtype, int head_dim, int page_size, Problem features) {
  features.dtype = dtype;
  features.head_dim = head_dim;
  features.head_dim_v = head_dim == 192 ? 128 : std::min(head_dim, 512);
  features.kv = page_size == kPacked ? KvStorage::kPacked : KvStorage::kPaged;
  features.page_size = page_size == kPacked ? kAnyPageSize : page_size;
  return features;
}

CacheType fp8_cache(Arch arch) { return arch == Arch::kGfx942 ? CacheType::kE4m3fnuz : CacheType::kE4m3fn; }

// Type and mask rotate through their four pairs.
void add_plain(List& list) {
  const std::vector<std::pair<int, std::vector<int>>> page_sizes = {
      {64, {kPacked, 1, 16, 544, 2048, kAnyPageSize, 24}},
      {128, {1, kPacked, 544, 2048, kAnyPageSize}},
      {192, {kPacked, 16}},
      {256, {1, 16, 24}}};
  int turn = 0;
  for (const auto& [head_dim, sizes] : page_sizes) {
    for (int page_size : sizes) {
      list.push_back(
          {make_problem(turn % 4 < 2 ? kBf16 : kFp16, head_dim, page_size, {.causal = turn % 2 == 0})});
      ++turn;
    }
  }
  list.push_back({make_problem(kBf16, 128, 16, {.causal = true}), Schedules::kEvery});
}

// Those of well-known models, and those that the cases worked out by hand need.
void add_features(List& list, Arch arch) {
  list.insert(
      list.end(),
      {{make_problem(kFp16, 64, 1, {.causal = true, .window_left = 127, .sinks = true}), Schedules::kUsable},
       {make_problem(kBf16, 256, kPacked, {.causal = true, .softcap = true}), Schedules::kUsable},
       {make_problem(kBf16, 576, 16, {.causal = true, .v_in_k = true})},
       {make_problem(kBf16, 512, kPacked, {.causal = true})},
       {make_problem(fp8_dialect(arch), 128, kPacked, {.causal = true}), Schedules::kUsable},
       {make_problem(kBf16, 128, 16, {.causal = true, .cache = fp8_cache(arch)})},
       {make_problem(kFp16, 64, kAnyPageSize,
                     {.cache = fp8_cache(arch), .layout = kVectorized, .bias = BiasType::kOutputType})},
       {make_problem(kBf16, 64, 16, {.layout = kVectorized, .softcap = true, .bias = BiasType::kFp32})},
       {make_problem(kBf16, 16, kPacked,
                     {.causal = true, .window_left = 3, .bias = BiasType::kOutputType})}});
}

// Each arithmetic comes padded, as in training, and on pages, as in rollout.
void add_invariant(List& list, Arch arch) {
  const auto add = [&](DataType dtype, int head_dim, int page_size, Problem features,
                       Schedules schedules = Schedules::kDefault) {
    features.numerics = Numerics::kInvariant;
    list.push_back({make_problem(dtype, head_dim, page_size, features), schedules});
  };
  const auto masked = [](Problem features) {
    features.key_mask = true;
    return features;
  };
  add(kBf16, 128, 16, {.causal = true}, Schedules::kUsable);
  add(kBf16, 128, kPacked, masked({.causal = true}));
  add(kBf16, 128, kAnyPageSize, {.causal = true, .layout = kVectorized}, Schedules::kAny);

  const Problem windowed{
      .causal = true, .window_left = 1100, .sink_tokens = 4, .softcap = true, .alibi = true, .sinks = true};
  add(kFp16, 64, kPacked, masked(windowed));
  add(kFp16, 64, kAnyPageSize, masked(windowed), Schedules::kAny);
  add(kFp16, 64, 1, windowed, Schedules::kAny);

  const Problem quantized{.causal = true, .cache = fp8_cache(arch), .sinks = true};
  add(kBf16, 64, kPacked, masked(quantized));
  add(kBf16, 64, 544, quantized, Schedules::kAny);

  add(kBf16, 64, kPacked, masked({.causal = true, .dropout = true}));
  add(kBf16, 64, kAnyPageSize, {.causal = true, .dropout = true}, Schedules::kAny);

  const Problem chunked{.causal = true, .chunk = 700, .bias = BiasType::kOutputType};
  add(kBf16, 256, kPacked, masked(chunked), Schedules::kAny);
  add(kBf16, 256, 64, chunked, Schedules::kAny);
}

// Hopper divides a wide latent between two warpgroups: with padding in the second's part, through registers,
// and with totals to fold.
void add_relayed(List& list) {
  const auto add = [&](const std::string& keys) {
    list.push_back({parse_problem("causal=1,v_in_k=1," + keys), Schedules::kUsable});
  };
  add("head_dim=552,head_dim_v=400");
  add("head_dim=576,head_dim_v=512,kv=paged,page_size=64,cache=e4m3fn");
  add("head_dim=576,head_dim_v=512,kv=paged,page_size=64,numerics=invariant");
  add("head_dim=576,head_dim_v=512,key_mask=1,numerics=invariant");
}

// The simulator is slow, so AMD's chips get few of the random Problems, and each its own.
std::vector<int> seeds_for(Arch arch, int count_on_amd) {
  constexpr int kCountOnHopper = 12;
  std::vector<int> seeds(is_amd(arch) ? count_on_amd : kCountOnHopper);
  std::iota(seeds.begin(), seeds.end(), static_cast<int>(arch) * kCountOnHopper);
  return seeds;
}

// Causal and softcap, in forms that are not folded into the built-in features.
constexpr const char* kSpelledBuiltIns =
    "head_dim=64,head_dim_v=64,score_mod=softcap(score,f0),mask_mod=k<=p+i0";
// Packed documents with a common prefix, ALiBi and a table of relative positions.
constexpr const char* kInvariantFunctions =
    "head_dim=32,head_dim_v=32,numerics=invariant,causal=1,mask_mod=t0_i32[p]==t0_i32[k] or k<i0%40,"
    "score_mod=score-t1_f32[h]*(p-k)+t2_bf16[min(p-k,70)]";

void add_functions_and_lists(List& list, Arch arch) {
  const auto add = [&](const std::string& name) { list.push_back({parse_problem(name)}); };
  add(kSpelledBuiltIns);
  add(kInvariantFunctions);
  add(std::string(kInvariantFunctions) + ",kv=paged,page_size=16,block_queries=32,block_keys=64");
  add("head_dim=16,score_mod=x=float(k-p//2);score+x//f0%2.0+x%f0/f0");
  add("head_dim=48,head_dim_v=48,kv=paged,page_size=64,causal=1,sparse=pages");
  add("head_dim=48,kv=paged,page_size=32,layout=vectorized,causal=1,window_left=40,sink_tokens=4,sparse="
      "pages");
  add("head_dim=48,head_dim_v=32,v_in_k=1,kv=paged,sparse=tokens,second_pool=same,numerics=invariant");

  // DeepSeek V3.2's decode and prefill, and V4's, whose pools on gfx942 are in both dialects.
  const std::string tokens = "head_dim_v=512,v_in_k=1,kv=paged,page_size=64,sparse=tokens,flash_mla_lse=1,";
  if (arch != Arch::kGfx942) add(tokens + "head_dim=576,cache=e4m3fn,record=v3.2,largest_scores=1");
  if (arch != Arch::kGfx950)
    add(tokens + "head_dim=512,record=v4,sinks=1,second_pool=e4m3fn,cache=" + to_string(fp8_cache(arch)));
  if (!is_amd(arch)) add(tokens + "head_dim=576,sinks=1,largest_scores=1");

  for (int seed : seeds_for(arch, 2)) list.push_back({random_function_problem(arch, seed), Schedules::kAny});
  for (int seed : seeds_for(arch, 1)) list.push_back({random_sparse_problem(arch, seed), Schedules::kAny});
}

}  // namespace

std::vector<ProblemUnderTest> problems_under_test(Arch arch) {
  constexpr int kRandomProblems = 20;
  List list;
  add_plain(list);
  add_features(list, arch);
  add_invariant(list, arch);
  // Each arch draws its own, since the features are written once for all.
  for (int index = 0; index < kRandomProblems; ++index) {
    list.push_back({random_problem(arch, static_cast<int>(arch) * kRandomProblems + index), Schedules::kAny});
  }
  // On gfx950 with 32 matrix rows, each of its products is a single matrix instruction.
  list.push_back({{.dtype = fp8_dialect(arch), .head_dim = 64, .head_dim_v = 32}, Schedules::kUsable});
  // MLA has schedules of its own, and on pages of one token each lane looks up its own rows.
  list.push_back({make_problem(kFp16, 576, 1, {.causal = true, .v_in_k = true}), Schedules::kUsable});
  if (!is_amd(arch)) add_relayed(list);
  list.push_back({make_problem(kFp16, 48, 128, {.layout = kVectorized, .window_left = 2})});
  add_functions_and_lists(list, arch);
  return list;
}

std::vector<ProblemUnderTest> backward_problems_under_test(Arch arch) {
  List list;
  const auto add = [&](const std::string& name, Schedules schedules = Schedules::kDefault) {
    list.push_back({parse_problem(name + ",pass=backward"), schedules});
  };
  add("head_dim=128,causal=1", Schedules::kEvery);
  add("dtype=fp16,head_dim=128");
  add("head_dim=64", Schedules::kUsable);
  add("head_dim=64,causal=1");
  add("dtype=fp16,head_dim=16,causal=1");
  add("dtype=fp16,head_dim=96,causal=1,corner=top-left");
  add("head_dim=192,head_dim_v=128,causal=1");
  add("dtype=fp16,head_dim=64,head_dim_v=256");
  add("head_dim=256,causal=1,softcap=1");

  // The cases worked out by hand need the first four.
  add("head_dim=64,sinks=1");
  add("head_dim=64,bias=16-bit");
  add("head_dim=64,causal=1,window_left=1");
  add("head_dim=64,dropout=1");
  add("dtype=fp16,head_dim=40,window_left=70,window_right=9,sink_tokens=4,alibi=1,bias=fp32");
  add("head_dim=32,causal=1,chunk=50,key_mask=1,tree_mask=1");

  // Each arithmetic comes with a key mask, for padding, and without.
  add("head_dim=128,causal=1,numerics=invariant", Schedules::kUsable);
  add("head_dim=128,causal=1,numerics=invariant,key_mask=1");
  for (const std::string name :
       {"dtype=fp16,head_dim=64,dropout=1",
        "head_dim=64,causal=1,window_left=150,sink_tokens=4,softcap=1,alibi=1,sinks=1",
        "head_dim=192,head_dim_v=128,causal=1,chunk=100,bias=16-bit"}) {
    add(name + ",numerics=invariant");
    add(name + ",numerics=invariant,key_mask=1", Schedules::kAny);
  }

  constexpr int kRandomProblems = 6;
  for (int index = 0; index < kRandomProblems; ++index) {
    list.push_back(
        {random_backward_problem(arch, static_cast<int>(arch) * kRandomProblems + index), Schedules::kAny});
  }

  add(kSpelledBuiltIns);
  add(kInvariantFunctions);
  add(std::string(kInvariantFunctions) + ",block_queries=32,block_keys=64");
  // Where the score is cut off, a slope of 0 meets an infinite one. The second is relu(score) ** 1.5.
  add("head_dim=16,score_mod=sqrt(max(score,0))");
  add("head_dim=16,score_mod=exp2(log2(where(0<score,score,0))*1.5)");
  for (int seed : seeds_for(arch, 1))
    list.push_back({random_function_problem(arch, seed, Pass::kBackward), Schedules::kAny});
  return list;
}

}  // namespace attune
