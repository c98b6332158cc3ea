// The timing model, on kernels whose time can be worked out by hand. benchmarks/simulator holds it to real
// GPUs.

#include <catch2/catch.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "support.h"

namespace attune::sim::harness {
namespace {

constexpr double kClockMhz = 2100;
constexpr uint32_t kComputeUnits = 304;
constexpr const char* kMatrix = "v_mfma_f32_32x32x8_bf16 v[16:31], v[2:3], v[4:5], v[16:31]";

// `body` s6 times.
std::string loop(const std::string& body) {
  return "again: / " + body + " / s_sub_i32 s6, s6, 1 / s_cmp_gt_i32 s6, 0 / s_cbranch_scc1 again";
}

std::string repeat(const std::string& instruction, int times) {
  return fmt::format(".rept {} / {} / .endr", times, instruction);
}

struct Grid {
  uint32_t workgroups = 1;
  uint32_t threads = 64;
  int lds_bytes = 65536;
  attune_sim_mode mode = ATTUNE_SIM_ESTIMATE;
  int scratch_bytes = 0;
};

nlohmann::json profile_of(const std::string& body, int iterations, const Grid& grid = {}) {
  use_chip("mi300x");
  const Function kernel(
      assemble("mi300x", body,
               {.lds_bytes = grid.lds_bytes,
                .directives = fmt::format(".amdhsa_private_segment_fixed_size {}", grid.scratch_bytes)}),
      "test");
  const Buffer buffer(size_t{8} << 30);
  estimate_us(
      [&] { kernel.launch({grid.workgroups, 1, 1}, grid.threads, Arguments().add(buffer, iterations)); },
      grid.mode);
  return nlohmann::json::parse(attune_sim_last_profile());
}

double time_us(const std::string& body, int iterations, const Grid& grid = {}) {
  return profile_of(body, iterations, grid)["time_us"];
}

// Far more iterations than the cycle model runs, so this tests the extrapolation too.
double cycles_per_iteration(const std::string& body, const Grid& grid = {},
                            const std::string& before = "s_nop 0") {
  constexpr int kIterations = 100'000;
  return time_us(before + " / " + loop(body), kIterations, grid) * kClockMhz / kIterations;
}

// Each workgroup of 256 threads streams `iterations` times 32 KiB, from `spacing_mib` times its index.
double streaming_us(uint32_t workgroups, int iterations, int spacing_mib,
                    attune_sim_mode mode = ATTUNE_SIM_ESTIMATE) {
  const std::string load = "global_load_dwordx4 v[4:7], v1, s[4:5] / v_add_u32 v1, 4096, v1";
  return time_us(fmt::format("v_lshlrev_b32 v1, 4, v0 / s_mul_i32 s7, s2, {} / v_add_u32 v1, s7, v1 / ",
                             spacing_mib << 20) +
                     loop(repeat(load, 8) + " / s_waitcnt vmcnt(8)"),
                 iterations, {.workgroups = workgroups, .threads = 256, .mode = mode});
}

}  // namespace

TEST_CASE("vector instructions hide under matrix instructions, and packed ones do not") {
  const auto with = [](const std::string& filler) {
    return cycles_per_iteration(kMatrix + filler + " / " + kMatrix + filler + " / " + kMatrix);
  };
  CHECK(with("") == Approx(96).epsilon(0.01));
  CHECK(with(" / " + repeat("v_add_f32 v8, v8, v8", 7)) == Approx(96).epsilon(0.01));
  CHECK(with(" / " + repeat("v_add_f32 v8, v8, v8", 9)) == Approx(112).epsilon(0.01));
  CHECK(with(" / v_pk_add_f32 v[8:9], v[8:9], v[8:9]") == Approx(104).epsilon(0.01));
}

TEST_CASE("waves share their SIMD's matrix pipe") {
  const std::string body = repeat(kMatrix, 4) + " / s_barrier";
  CHECK(cycles_per_iteration(body, {.threads = 256}) == Approx(cycles_per_iteration(body)).epsilon(0.01));
  CHECK(cycles_per_iteration(body, {.threads = 512}) > 256);
}

TEST_CASE("bank conflicts cost cycles") {
  const auto with_stride = [](int shift) {
    return cycles_per_iteration(repeat("ds_read_b128 v[4:7], v2", 16), {.threads = 256},
                                fmt::format("v_lshlrev_b32 v2, {}, v0", shift));
  };
  CHECK(with_stride(4) == Approx(4 * 16 * 8).epsilon(0.02));
  CHECK(with_stride(7) == Approx(4 * 16 * 64).epsilon(0.02));
}

TEST_CASE("workgroups run in rounds, and a second resident one hides latency") {
  const std::string waiting = loop("ds_read_b32 v2, v1 / s_waitcnt lgkmcnt(0)");
  const double one_round = time_us(waiting, 10'000, {.workgroups = kComputeUnits});
  CHECK(time_us(waiting, 10'000, {.workgroups = kComputeUnits + 1}) == Approx(2 * one_round).epsilon(0.01));
  CHECK(time_us(waiting, 10'000, {.workgroups = 2 * kComputeUnits, .lds_bytes = 32768}) ==
        Approx(one_round).epsilon(0.02));
}

TEST_CASE("unequal workgroups are sampled fairly") {
  constexpr uint32_t kWorkgroups = 100 * kComputeUnits;
  const std::string body = loop(repeat("v_add_f32 v8, v8, v8", 16));
  const double falling = time_us("s_sub_i32 s6, s6, s2 / " + body, kWorkgroups, {.workgroups = kWorkgroups});
  CHECK(falling == Approx(time_us(body, kWorkgroups / 2, {.workgroups = kWorkgroups})).epsilon(0.03));
}

TEST_CASE("a few workgroups whose waves are mostly idle count for their share") {
  constexpr uint32_t kWorkgroups = 100 * kComputeUnits;
  const std::string body = loop(repeat(kMatrix, 16));
  // In the first tenth of the grid, only the first wave does the work.
  const std::string idling = fmt::format(
      "v_readfirstlane_b32 s7, v0 / s_cmp_lt_u32 s2, {} / s_cselect_b32 s7, s7, 0 / s_cmp_eq_u32 s7, 0 / "
      "s_cselect_b32 s6, s6, 1 / ",
      kWorkgroups / 10);
  const auto matrix_cycles = [&](const std::string& start) {
    return profile_of(start + body, 400, {.workgroups = kWorkgroups, .threads = 512})["matrix_cycles"]
        .get<double>();
  };
  CHECK(matrix_cycles(idling) / matrix_cycles("") == Approx(0.9 + 0.1 / 8).epsilon(0.005));
}

TEST_CASE("the clock falls when the whole chip's matrix pipes are busy") {
  const std::string body = repeat(kMatrix, 4);
  CHECK(cycles_per_iteration(body, {.workgroups = kComputeUnits, .threads = 256}) >
        1.5 * cycles_per_iteration(body));
}

TEST_CASE("at the power limit, the same products take a time that depends on their energy") {
  const Grid whole_chip{.workgroups = kComputeUnits, .threads = 256};
  const auto slowdown = [](const std::string& body, const Grid& grid) {
    return cycles_per_iteration(repeat(body, 8), grid) / cycles_per_iteration(repeat(kMatrix, 8), grid);
  };
  const std::string small = "v_mfma_f32_16x16x16_bf16 v[16:19], v[2:3], v[4:5], v[16:19]";
  const std::string half = "v_mfma_f32_32x32x8_f16 v[16:31], v[2:3], v[4:5], v[16:31]";
  const std::string with_vectors = kMatrix + std::string(" / v_add_f32 v8, v8, v8 / v_add_f32 v9, v9, v9");
  CHECK(slowdown(small + " / " + small, whole_chip) < 0.93);
  CHECK(slowdown(half, whole_chip) > 1.05);
  CHECK(slowdown(with_vectors, whole_chip) > 1.02);
  CHECK(slowdown(half, {}) == Approx(1));
}

TEST_CASE("a last round that is nearly empty saves no power for the others") {
  const auto with = [](uint32_t workgroups) {
    return time_us(loop(repeat(kMatrix, 4)), 100'000, {.workgroups = workgroups, .threads = 256});
  };
  CHECK(with(kComputeUnits + 1) == Approx(with(kComputeUnits) + with(1)).epsilon(0.01));
}

TEST_CASE("a die deals workgroups to its engines in turn, even if one of them is full") {
  // Of 38 workgroups in a row on each die, 10 are long. If they are every fourth, they all meet on one
  // engine.
  const auto with = [](const std::string& is_long) {
    return time_us("s_lshr_b32 s7, s2, 3 / " + is_long + " / s_cselect_b32 s6, s6, 1 / " + loop("s_nop 15"),
                   1000, {.workgroups = 2 * kComputeUnits});
  };
  const std::string place = "s_cmp_ge_u32 s7, 38 / s_cselect_b32 s8, 38, 0 / s_sub_u32 s7, s7, s8 / ";
  CHECK(with(place + "s_and_b32 s7, s7, 3 / s_cmp_eq_u32 s7, 0") > 1.8 * with(place + "s_cmp_lt_u32 s7, 10"));
}

TEST_CASE("atomics are slower than stores, though every workgroup adds to the same lines") {
  constexpr int kIterations = 10'000;
  const auto terabytes_per_second = [](const std::string& opcode) {
    const std::string body = loop(repeat(opcode + " v1, v0, s[4:5] / v_add_u32 v1, 1024, v1", 8));
    return kComputeUnits * 8192.0 * kIterations * 1e-6 /
           time_us("v_lshlrev_b32 v1, 2, v0 / " + body, kIterations,
                   {.workgroups = kComputeUnits, .threads = 256});
  };
  const double rate = terabytes_per_second("global_atomic_add_f32");
  CHECK(rate == Approx(timing_constant("atomic_terabytes_per_second")).epsilon(0.05));
  CHECK(terabytes_per_second("global_store_dword") > 3 * rate);
}

TEST_CASE("what is read again comes from L2 once it no longer fits in L1") {
  const auto l2_reads_of_a_line = [](int kibibytes) {
    const std::string pass =
        "v_lshlrev_b32 v1, 4, v0 / " +
        repeat("global_load_dwordx4 v[4:7], v1, s[4:5] / v_add_u32 v1, 1024, v1", kibibytes);
    return profile_of(loop(pass), 4)["bytes"]["l2"].get<double>() / (1024 * kibibytes);
  };
  CHECK(l2_reads_of_a_line(16) == Approx(1).epsilon(0.02));
  CHECK(l2_reads_of_a_line(64) == Approx(4).epsilon(0.02));
}

TEST_CASE("workgroups that drift apart share through L2 only what fits there") {
  // All read one stream, of which they take from half to all.
  const auto l2_miss_rate = [](int kibibytes, const std::string& length) {
    const std::string load = "global_load_dwordx4 v[4:7], v1, s[4:5] / v_add_u32 v1, 1024, v1";
    const nlohmann::json bytes = profile_of(length + " / v_lshlrev_b32 v1, 4, v0 / " + loop(repeat(load, 32)),
                                            kibibytes / 32, {.workgroups = 8 * kComputeUnits})["bytes"];
    return bytes["last_level_cache"].get<double>() / bytes["l2"].get<double>();
  };
  const std::string uneven =
      "s_mul_i32 s7, s2, 0x9e3779b1 / s_lshr_b32 s7, s7, 1 / s_mul_hi_u32 s7, s7, s6 / s_sub_i32 s6, s6, s7";
  CHECK(l2_miss_rate(32'768, "s_nop 0") < 0.05);
  CHECK(l2_miss_rate(2048, uneven) < 0.05);
  CHECK(l2_miss_rate(32'768, uneven) > 0.5);
}

TEST_CASE("workgroups share the lines that they reach at different times, and no others") {
  // Each reads 256 KiB, and starts this far after the one before.
  const auto hbm_bytes = [](int apart_kibibytes, const std::string& advance) {
    const std::string start = fmt::format(
        "v_lshlrev_b32 v1, 4, v0 / s_mul_i32 s7, s2, {} / v_add_u32 v1, s7, v1 / ", apart_kibibytes << 10);
    return profile_of(start + loop("global_load_dwordx4 v[4:7], v1, s[4:5] / " + advance), 256,
                      {.workgroups = 8})["bytes"]["hbm"]
        .get<double>();
  };
  const std::string onward = "v_add_u32 v1, 1024, v1";
  CHECK(hbm_bytes(256, onward) == Approx(8 * 256 * 1024).epsilon(0.01));
  CHECK(hbm_bytes(8, onward) == Approx((256 + 7 * 8) * 1024).epsilon(0.15));
  // Four steps, and then a jump over the others' parts, as in a loop over a group's heads.
  const std::string nested =
      "s_and_b32 s8, s6, 3 / s_cmp_eq_u32 s8, 1 / s_movk_i32 s8, 29696 / "
      "s_cselect_b32 s8, s8, 1024 / v_add_u32 v1, s8, v1";
  CHECK(hbm_bytes(4, nested) == Approx(8 * 256 * 1024).epsilon(0.01));
}

TEST_CASE("private memory misses the caches that it does not fit in") {
  const auto bytes_with = [](int scratch_bytes) {
    return profile_of(loop("scratch_load_dwordx4 v[4:7], off, off / s_waitcnt vmcnt(0)"), 1000,
                      {.workgroups = kComputeUnits, .threads = 256, .scratch_bytes = scratch_bytes})["bytes"];
  };
  const double loaded = 1000.0 * 16 * 256 * kComputeUnits;
  CHECK(bytes_with(64)["l2"] < 0.01 * loaded);
  CHECK(bytes_with(256)["l2"].get<double>() == Approx(loaded).epsilon(0.01));
  CHECK(bytes_with(256)["last_level_cache"] < 0.01 * loaded);
  CHECK(bytes_with(1024)["last_level_cache"].get<double>() == Approx(loaded).epsilon(0.01));
}

TEST_CASE("streaming is bound by latency, then by HBM, unless caches serve it") {
  const auto terabytes_per_second = [](uint32_t workgroups, int spacing_mib) {
    return workgroups * double{8 << 20} / streaming_us(workgroups, 256, spacing_mib) * 1e-6;
  };
  CHECK(terabytes_per_second(8, 8) == Approx(8 * terabytes_per_second(1, 8)).epsilon(0.02));
  CHECK(terabytes_per_second(kComputeUnits, 8) == Approx(3.96).epsilon(0.05));
  CHECK(terabytes_per_second(kComputeUnits, 0) > 10);
  CHECK(streaming_us(8, 256, 8, ATTUNE_SIM_ESTIMATE_WARM) < 0.7 * streaming_us(8, 256, 8));
}

TEST_CASE("an estimate follows values in memory and LDS, and writes nothing") {
  use_chip("mi300x");
  const Function kernel(assemble("mi300x",
                                 "global_load_dword v2, v1, s[4:5] / s_waitcnt 0 / ds_write_b32 v1, v2 / "
                                 "ds_read_b32 v3, v1 / s_waitcnt 0 / "
                                 "v_readfirstlane_b32 s6, v3 / global_store_dword v1, v0, s[4:5] / " +
                                     loop("s_nop 15"),
                                 {.lds_bytes = 256}),
                        "test");
  const auto time_for = [&](uint32_t iterations) {
    const std::vector<uint32_t> words(64, iterations);
    const Buffer buffer(words);
    const double time = estimate_us([&] { kernel.launch({1, 1, 1}, 64, Arguments().add(buffer, 0)); });
    CHECK(buffer.read<uint32_t>() == words);
    return time;
  };
  CHECK(time_for(20'000) == Approx(2 * time_for(10'000)).epsilon(0.02));
  CHECK_THROWS_WITH(
      time_us("global_atomic_add v2, v1, v0, s[4:5] sc0 / s_waitcnt 0 / v_readfirstlane_b32 s6, v2 / " +
                  loop("s_nop 0"),
              1),
      Catch::Contains("steered by `global_atomic_add"));
}

TEST_CASE("a profile gives stalls, conflicts and bytes by source line") {
  use_chip("mi300x");
  const Function kernel(
      assemble("mi300x",
               "v_lshlrev_b32 v2, 3, v0 / " + loop("ds_read_b32 v3, v2 / global_load_dword v4, v1, s[4:5] / "
                                                   "v_add_u32 v1, 256, v1 / s_waitcnt vmcnt(0)"),
               {.lds_bytes = 512}),
      "test");
  const Buffer buffer(256'000);
  const double time = estimate_us([&] { kernel.launch({1, 1, 1}, 64, Arguments().add(buffer, 1000)); });
  const auto profile = nlohmann::json::parse(attune_sim_last_profile());
  CHECK(profile["source"] == "estimated");
  CHECK(profile["time_us"].get<double>() == Approx(time));
  CHECK(profile["bank_conflict_cycles"] == 2000);
  CHECK(profile["bytes"]["lds"] == 256'000);
  CHECK(profile["bytes"]["hbm"].get<double>() == Approx(256'000).epsilon(0.001));
  CHECK_THAT(profile["lines"][0]["where"], Catch::EndsWith("body.s:6"));
  CHECK(profile["lines"][0]["activities"]["memory_latency"] > 0.9);
}

}  // namespace attune::sim::harness
