#include <catch2/catch.hpp>

#include "templates/variant.h"
#include "tuner/compiler.h"

namespace attune {
namespace {

using Catch::Contains;

std::string reason(Arch arch, std::string_view schedule, const Problem& problem = {}) {
  const Schedule base = candidate_schedules(arch, {}, parse_schedule(schedule).kind).front();
  return why_illegal({arch, problem, parse_schedule(schedule, base)}).value_or("legal");
}

TEST_CASE("both templates have a default for every supported problem") {
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    const std::string fp8 = to_string(fp8_dialect(arch));
    for (const std::string& types : {std::string("dtype=fp16"), "dtype=" + fp8, "cache=" + fp8,
                                     std::string("numerics=invariant"), "numerics=invariant,cache=" + fp8}) {
      for (const char* storage :
           {"", ",kv=paged", ",kv=paged,page_size=3", ",kv=paged,page_size=7808,v_in_k=1",
            ",kv=paged,layout=vectorized,key_mask=1,bias=fp32"}) {
        for (int head_dim : {16, 80, 128, 144, 256, 272, 512, 576}) {
          for (int head_dim_v : {16, std::min(head_dim, 512)}) {
            const Problem problem = parse_problem(types + storage + ",head_dim=" + std::to_string(head_dim) +
                                                  ",head_dim_v=" + std::to_string(head_dim_v));
            INFO(to_string(arch) << " " << to_string(problem));
            CHECK_FALSE(candidate_schedules(arch, problem, Template::kPrefill).empty());
            CHECK_FALSE(candidate_schedules(arch, problem, Template::kDecode).empty());
          }
        }
      }
    }
  }
}

TEST_CASE("both templates have a default for functions, block maps and lists") {
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    const auto expect_defaults = [&](const std::string& name) {
      const Problem problem = parse_problem(name);
      INFO(to_string(arch) << " " << name);
      CHECK_FALSE(candidate_schedules(arch, problem, Template::kPrefill).empty());
      CHECK_FALSE(candidate_schedules(arch, problem, Template::kDecode).empty());
    };
    const std::string fp8 = to_string(fp8_dialect(arch));
    for (const std::string& types : {std::string("dtype=fp16"), "dtype=" + fp8, "cache=" + fp8}) {
      for (const char* feature :
           {",mask_mod=k%3!=0,score_mod=tanh(score),block_queries=32,block_keys=32",
            ",kv=paged,page_size=32,sparse=pages", ",kv=paged,page_size=96,sparse=pages,layout=vectorized",
            ",kv=paged,sparse=tokens", ",kv=paged,page_size=3,sparse=tokens,v_in_k=1,second_pool=same"}) {
        for (int head_dim : {16, 80, 128, 256, 272, 512, 576}) {
          expect_defaults(types + feature + ",head_dim=" + std::to_string(head_dim) +
                          ",head_dim_v=" + std::to_string(std::min(head_dim, 512)));
        }
      }
    }
    for (const char* record : {"v3.2,head_dim=576", "v4,head_dim=512", "v4.1,head_dim=512"}) {
      for (const char* rest : {",head_dim_v=64", ",head_dim_v=512", ",head_dim_v=512,numerics=invariant"})
        expect_defaults(std::string("kv=paged,sparse=tokens,v_in_k=1,cache=e4m3fn,record=") + record + rest);
    }
  }
}

TEST_CASE("an illegal variant is refused with its reason") {
  CHECK(reason(Arch::kGfx942, "stages=2") == "legal");
  CHECK_THAT(reason(Arch::kGfx942, "waves=3"), Contains("waves must be one of 1, 2, 4, 8, not 3"));
  CHECK_THAT(reason(Arch::kGfx942, "keys_per_block=128"),
             Contains("131072 bytes of shared memory, and gfx942 has 65536"));
  CHECK_THAT(reason(Arch::kGfx950, "keys_per_block=32,skips_maxima=0", {.numerics = Numerics::kInvariant}),
             Contains("contract has keys_per_block=64"));
  CHECK_THAT(reason(Arch::kGfx942, "stages=2", {.cache = CacheType::kE4m3fn}),
             Contains("fp8 on gfx942 is e4m3fnuz"));
  CHECK_THAT(reason(Arch::kGfx950, "template=decode,keys_per_block=32,waves=4"),
             Contains("at least 32 keys"));
  CHECK_THAT(reason(Arch::kSm90a, "template=decode,stagger=1"), Contains("only prefill"));
  CHECK_THAT(reason(Arch::kGfx950, "stages=2", {.numerics = Numerics::kInvariant}),
             Contains("skips_maxima takes no"));
  CHECK_THAT(reason(Arch::kGfx950, "lags=0"), Contains("only with a lag"));
  const std::string relay =
      "waves=8,keys_per_block=64,channel_parts=2,shares_weights=1,lags=0,skips_maxima=0,stagger=1,stages=";
  const Problem latent{.head_dim = 576, .head_dim_v = 512, .v_in_k = true};
  CHECK(reason(Arch::kSm90a, relay + "2", latent) == "legal");
  CHECK_THAT(reason(Arch::kSm90a, relay + "1", latent), Contains("two blocks at once"));
  CHECK_THAT(reason(Arch::kSm90a, "fp8_weights=1"), Contains("needs fp8 queries"));
  CHECK_THAT(reason(Arch::kSm90a, "template=decode,shares_scores=1"), Contains("decode on AMD"));
  CHECK_THAT(
      reason(Arch::kGfx950, "template=decode,waves=2,channel_parts=2,keys_per_block=32,shares_scores=1",
             {.head_dim = 384}),
      Contains("within a panel"));
  CHECK(reason(Arch::kGfx942,
               "template=decode,rows_per_wave=32,matrix_rows=32,channel_parts=4,shares_weights=1",
               {.head_dim = 256, .head_dim_v = 256, .numerics = Numerics::kInvariant, .v_in_k = true}) ==
        "legal");
  CHECK_THAT(reason(Arch::kSm90a, "stages=2", {.head_dim = 100, .head_dim_v = 100}), Contains("head size"));
  CHECK_THROWS_AS(compile({Arch::kGfx942, {}, {.waves = 0}}), InputError);
  CHECK_THROWS_AS(candidate_schedules(Arch::kGfx942, {.head_dim = 584}, Template::kDecode), InputError);
}

TEST_CASE("a refinement is refused where it would change nothing, or cannot be built") {
  const Problem small_pages{.kv = KvStorage::kPaged, .page_size = 1};
  CHECK(reason(Arch::kGfx950, "stages=3,direct_loads=1") == "legal");
  CHECK_THAT(reason(Arch::kGfx950, "direct_loads=1"), Contains("needs 3 stages"));
  CHECK(reason(Arch::kGfx950, "stages=3,direct_loads=1", small_pages) == "legal");
  CHECK_THAT(reason(Arch::kGfx942, "stages=3,direct_loads=1", small_pages), Contains("pages this small"));
  CHECK_THAT(reason(Arch::kGfx942, "queries=registers"), Contains("queries=auto is registers"));
  CHECK_THAT(reason(Arch::kGfx942, "priorities=products"), Contains("priorities=auto is products"));
  CHECK_THAT(reason(Arch::kGfx942, "workgroups_per_unit=1"), Contains("gives 1 here"));
  CHECK_THAT(reason(Arch::kGfx942, "workgroups_per_unit=2"), Contains("shared memory holds fewer"));
  CHECK_THAT(reason(Arch::kGfx942, "evicts_first=1"), Contains("only decode"));
  CHECK_THAT(reason(Arch::kSm90a, "heads_together=8"), Contains("not persistent"));
  CHECK_THAT(reason(Arch::kSm90a, "template=decode,evicts_first=1"), Contains("for AMD"));
  CHECK_THAT(reason(Arch::kSm90a, "read_ahead=1"), Contains("for AMD"));
  for (const std::string key : {"read_ahead", "workgroups_per_unit", "heads_together", "list_cuts"}) {
    for (const char* value : {"=-16", "=2147483632"})
      CHECK_THAT(reason(Arch::kGfx950, key + value), Contains(key));
  }
}

TEST_CASE("head size 128 on pages of 16 has a wide space on every target, which begins with the ranking") {
  const Problem problem{.kv = KvStorage::kPaged, .page_size = 16, .causal = GENERATE(false, true)};
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    for (const auto& [kind, least] : {std::pair(Template::kPrefill, 200), std::pair(Template::kDecode, 50)}) {
      std::vector<Schedule> space = schedule_space(arch, problem, kind);
      CHECK(std::ssize(std::set(space.begin(), space.end())) >= least);
      CHECK(std::ranges::none_of(
          space, [&](const Schedule& one) { return why_illegal({arch, problem, one}).has_value(); }));
      const std::vector<Schedule> ranked = candidate_schedules(arch, problem, kind);
      space.resize(ranked.size());
      CHECK(space == ranked);
    }
  }
}

TEST_CASE("the backward pass has a legal default at every pair of head sizes") {
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    for (const char* features : {"causal=1", "key_mask=1,bias=fp32"}) {
      for (int head_dim = 16; head_dim <= 256; head_dim += 24) {
        for (int head_dim_v = 16; head_dim_v <= 256; head_dim_v += 24) {
          Problem problem = with_pass(parse_problem(features), Pass::kBackward);
          problem.head_dim = head_dim;
          problem.head_dim_v = head_dim_v;
          INFO(to_string(arch) << " " << to_string(problem));
          for (const Schedule& schedule : candidate_schedules(arch, problem, Template::kBackward))
            CHECK(why_illegal({arch, problem, schedule}).value_or("legal") == "legal");
          CHECK_FALSE(candidate_schedules(arch, problem, Template::kBackward).empty());
        }
      }
    }
  }
}

TEST_CASE("an illegal backward schedule is refused with its reason") {
  const Problem problem{.window_left = 9, .pass = Pass::kBackward};
  const Arch arch = GENERATE(Arch::kGfx942, Arch::kSm90a);
  const Schedule base = candidate_schedules(arch, problem, Template::kBackward).front();
  const auto why = [&](const std::string& keys) {
    return why_illegal({arch, problem, parse_schedule(keys, base)}).value_or("legal");
  };
  CHECK_THAT(why("spills_scores=1"), Contains("no left window"));
  CHECK_THAT(why("queries_per_block=128"), Contains("at most 64"));
  for (const char* key : {"lags=0", "skips_maxima=1", "shares_scores=1", "fp8_weights=1"})
    CHECK_THAT(why(key), Contains("keys of the forward pass"));
  CHECK_THAT(why("template=prefill"), Contains("pass=backward"));
  CHECK_THAT(reason(arch, "dkdv_waves=4"), Contains("for the backward pass"));
  for (const std::string key :
       {"waves", "rows_per_wave", "keys_per_block", "stages", "matrix_rows", "channel_parts", "dkdv_waves",
        "queries_per_block", "dkdv_stages", "dkdv_parts"}) {
    for (const char* value : {"=0", "=-16", "=2147483632"}) CHECK_THAT(why(key + value), Contains(key));
  }
}

// Its last step is a single MFMA.
TEST_CASE("the narrowest fp8 product can be built") {
  const Problem problem{.dtype = DataType::kE4m3fn, .head_dim = 64, .head_dim_v = 32};
  const Variant variant{Arch::kGfx950, problem, {.waves = 8, .matrix_rows = 32, .stagger = true}};
  CHECK_THAT(emit(variant, Stage::kMlir), Contains("f8f6f4"));
}

// Four fragments go into one MFMA, which leaves fewer gaps for the loads.
TEST_CASE("direct loads can be spread among fp8's double-rate products") {
  const Schedule schedule = parse_schedule("stages=3,lags=0,direct_loads=1");
  CHECK_THAT(emit({Arch::kGfx950, {.dtype = DataType::kE4m3fn}, schedule}, Stage::kMlir), Contains("f8f6f4"));
}

TEST_CASE("absurd numbers are illegal, and never reach a division") {
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    for (const char* kind : {"template=prefill,", "template=decode,"}) {
      for (const char* key :
           {"waves", "rows_per_wave", "keys_per_block", "stages", "matrix_rows", "channel_parts"}) {
        for (const char* value : {"=0", "=-16", "=2147483632"}) {
          CHECK_THAT(reason(arch, std::string(kind) + key + value), Contains(key));
        }
      }
    }
  }
}

}  // namespace
}  // namespace attune
