// Single instructions, with results worked out from the CDNA4 ISA guide's pseudocode.

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "simulator/harness/tensor.h"
#include "support.h"

namespace attune::sim::harness {
namespace {

// The instruction finds a, b and c in v[2:3], v[4:5] and v[6:7], and a and b also in s[8:9] and s[10:11]. VCC
// is all ones and SCC is 1. Its result goes to v[8:9] or s[12:13], which hold kOld before.
struct Case {
  const char* instruction;
  uint64_t a, b, c;
  uint64_t expected;
  uint32_t scc = 1;
};

constexpr uint64_t kOld = 0x11112222;
constexpr uint64_t kTrue = ~uint64_t{0};
constexpr uint64_t kNan = 0x7fc00000;
constexpr uint64_t kSignallingNan = 0x7f800001;

constexpr uint64_t f(float value) { return std::bit_cast<uint32_t>(value); }
constexpr uint64_t pair(uint64_t low, uint64_t high) { return low | high << 32; }
constexpr uint64_t u(int32_t value) { return static_cast<uint32_t>(value); }

void run_cases(std::span<const Case> cases,
               const std::string& directives = ".amdhsa_float_denorm_mode_32 3") {
  constexpr size_t kWords = 12;
  std::vector<uint32_t> words(kWords * cases.size());
  std::string body;
  for (size_t i = 0; i < cases.size(); ++i) {
    const uint64_t inputs[] = {cases[i].a, cases[i].b, cases[i].c};
    std::memcpy(&words[kWords * i], inputs, sizeof inputs);
    body += fmt::format(
        "v_mov_b32 v1, {0} / global_load_dwordx4 v[2:5], v1, s[4:5] / global_load_dwordx2 v[6:7], v1, s[4:5] "
        "offset:16 / "
        "s_load_dwordx4 s[8:11], s[4:5], {0} / v_mov_b64 v[8:9], {1} / s_mov_b64 s[12:13], {1} / s_mov_b64 "
        "vcc, -1 / "
        "s_cmp_eq_u32 0, 0 / s_waitcnt 0 / {2} / s_nop 4 / s_cselect_b32 s14, 1, 0 / v_mov_b64 v[10:11], "
        "s[12:13] / "
        "v_mov_b32 v12, s14 / global_store_dwordx4 v1, v[8:11], s[4:5] offset:24 / "
        "global_store_dword v1, v12, s[4:5] offset:40\n",
        4 * kWords * i, kOld, cases[i].instruction);
  }
  words = run_body(body, words, 64, {.directives = directives});
  for (size_t i = 0; i < cases.size(); ++i) {
    const uint32_t* results = &words[kWords * i + 6];
    const std::string_view text = cases[i].instruction;
    const bool is_scalar = text.find("s12") != std::string::npos ||
                           text.find("s[12:13]") != std::string::npos || text.starts_with("s_");
    INFO(fmt::format("{} with {:#x}, {:#x}, {:#x}", text, cases[i].a, cases[i].b, cases[i].c));
    CHECK((is_scalar ? pair(results[2], results[3]) : pair(results[0], results[1])) == cases[i].expected);
    CHECK(results[4] == cases[i].scc);
  }
}

constexpr Case kScalar[] = {
    {"s_add_u32 s12, s8, s10", u(-1), 2, 0, 1, 1},
    {"s_add_i32 s12, s8, s10", u(-1), 2, 0, 1, 0},
    {"s_add_i32 s12, s8, s10", 0x7fffffff, 1, 0, 0x80000000, 1},
    {"s_addc_u32 s12, s8, s10", 1, 2, 0, 4, 0},
    {"s_addc_u32 s12, s8, lit(0x2)", 1, 0, 0, 4, 0},
    {"s_sub_u32 s12, s8, s10", 1, 2, 0, u(-1), 1},
    {"s_subb_u32 s12, s8, s10", 5, 2, 0, 2, 0},
    {"s_lshl2_add_u32 s12, s8, s10", 0x40000001, 1, 0, 5, 1},
    {"s_lshl4_add_u32 s12, s8, s10", 0x08000001, 3, 0, 0x80000013, 0},
    {"s_lshl4_add_u32 s12, s8, s10", 0x10000001, 3, 0, 0x13, 1},
    {"s_addk_i32 s12, 0xffff", 0, 0, 0, kOld - 1, 0},
    {"s_mulk_i32 s12, 0xfffe", 0, 0, 0, u(-2 * 0x11112222)},
    {"s_movk_i32 s12, 0x8000", 0, 0, 0, 0xffff8000},
    {"s_mul_hi_u32 s12, s8, s10", u(-1), 3, 0, 2},
    {"s_mul_hi_i32 s12, s8, s10", u(-1), 3, 0, u(-1)},
    {"s_min_u32 s12, s8, s10", u(-1), 3, 0, 3, 0},
    {"s_min_i32 s12, s8, s10", u(-1), 3, 0, u(-1), 1},
    {"s_max_u32 s12, s8, s10", 3, 3, 0, 3, 1},
    {"s_max_u32 s12, s8, s10", 3, u(-1), 0, u(-1), 0},
    {"s_max_i32 s12, s8, s10", u(-1), 3, 0, 3, 0},
    {"s_abs_i32 s12, s8", u(-7), 0, 0, 7, 1},
    {"s_not_b32 s12, s8", u(-1), 0, 0, 0, 0},
    {"s_andn2_b32 s12, s8, s10", 0xff, 0x0f, 0, 0xf0, 1},
    {"s_andn2_b64 s[12:13], s[8:9], s[10:11]", pair(1, 3), pair(1, 1), 0, pair(0, 2), 1},
    {"s_orn2_b64 s[12:13], s[8:9], s[10:11]", 0, kTrue, 0, 0, 0},
    {"s_xor_b64 s[12:13], s[8:9], -1", pair(1, 0), 0, 0, ~uint64_t{1}, 1},
    {"s_lshl_b64 s[12:13], s[8:9], s10", 3, 64 + 31, 0, pair(0x80000000, 1), 1},
    {"s_lshr_b64 s[12:13], s[8:9], s10", pair(0, 2), 34, 0, 0, 0},
    {"s_ashr_i64 s[12:13], s[8:9], s10", pair(0, 0x80000000), 32, 0, pair(0x80000000, u(-1)), 1},
    {"s_mov_b64 s[12:13], src_shared_base", 0, 0, 0, pair(0, 0x10000)},
    {"s_mov_b64 s[12:13], src_private_limit", 0, 0, 0, pair(u(-1), 0x20000)},
    {"s_bfm_b32 s12, s8, s10", 3, 4, 0, 0x70},
    {"s_bfe_u32 s12, s8, s10", 0xabcd, 0x80004, 0, 0xbc, 1},
    {"s_bfe_i32 s12, s8, s10", 0xabcd, 0x80004, 0, u(-0x44), 1},
    {"s_bfe_i64 s[12:13], s[8:9], s10", u(-2), 0x200000, 0, kTrue - 1, 1},
    {"s_brev_b32 s12, s8", 6, 0, 0, 0x60000000},
    {"s_bcnt1_i32_b64 s12, s[8:9]", pair(7, 1), 0, 0, 4, 1},
    {"s_ff1_i32_b64 s12, s[8:9]", pair(0, 2), 0, 0, 33},
    {"s_flbit_i32_b32 s12, s8", 0, 0, 0, u(-1)},
    {"s_bitset1_b32 s12, 31", 0, 0, 0, kOld | 0x80000000},
    {"s_pack_lh_b32_b16 s12, s8, s10", 0xaaaabbbb, 0xccccdddd, 0, 0xccccbbbb},
    {"s_sext_i32_i8 s12, s8", 0x180, 0, 0, u(-128)},
    {"s_cselect_b64 s[12:13], s[8:9], s[10:11]", pair(1, 2), 3, 0, pair(1, 2)},
    {"s_cmp_ge_i32 s8, s10", u(-1), 0, 0, kOld, 0},
    {"s_cmp_ge_u32 s8, s10", u(-1), 0, 0, kOld, 1},
    {"s_cmp_gt_u32 s8, s10", u(-1), 0, 0, kOld, 1},
    {"s_cmp_gt_u32 s8, s10", 4, 4, 0, kOld, 0},
    {"s_cmp_le_i32 s8, s10", 1, u(-1), 0, kOld, 0},
    {"s_cmp_eq_u64 s[8:9], s[10:11]", pair(1, 2), pair(1, 2), 0, kOld, 1},
    {"s_cmp_eq_u64 s[8:9], 0", pair(0, 1), 0, 0, kOld, 0},
    {"s_cmp_lg_u64 s[8:9], s[10:11]", pair(1, 2), pair(1, 3), 0, kOld, 1},
    {"s_cmp_lg_u64 s[8:9], 0", 0, 0, 0, kOld, 0},
    {"s_cmpk_gt_u32 s8, 0x8000", 0x8001, 0, 0, kOld, 1},
    {"s_cmpk_lt_u32 s8, 0x8000", 0x8000, 0, 0, kOld, 0},
    {"s_cmpk_lt_i32 s8, 0x8000", 0, 0, 0, kOld, 0},
    {"s_bitcmp1_b32 s8, 1", 5, 0, 0, kOld, 0},
    {"s_and_saveexec_b64 s[16:17], s[8:9] / s_mov_b64 s[12:13], exec / s_mov_b64 exec, s[16:17]", 0, 0, 0, 0,
     0},
    {"s_andn2_saveexec_b64 s[12:13], s[8:9] / s_mov_b64 exec, -1", 5, 0, 0, kTrue, 0},
    {"s_cbranch_vccnz 1 / s_mov_b32 s12, 7", 0, 0, 0, kOld},
    {"s_cbranch_vccz 1 / s_mov_b32 s12, 7", 0, 0, 0, 7},
    {"s_mov_b32 vcc_lo, 0 / s_cbranch_vccz 1 / s_mov_b32 s12, 7", 0, 0, 0, 7},
    {"s_mov_b64 vcc, 0 / s_cbranch_vccnz 1 / s_mov_b32 s12, 7", 0, 0, 0, 7},
    {"s_getpc_b64 s[16:17] / s_add_u32 s16, s16, 16 / s_addc_u32 s17, s17, 0 / s_setpc_b64 s[16:17] / "
     "s_mov_b32 s12, 7",
     0, 0, 0, kOld, 0},
};

constexpr Case kInteger[] = {
    {"v_subrev_u32 v8, v2, v4", 5, 3, 0, u(-2)},
    {"v_sub_u32 v8, v2, v4 clamp", 3, 5, 0, 0},
    {"v_add_i32 v8, v2, v4 clamp", 0x7fffffff, 5, 0, 0x7fffffff},
    {"v_add_co_u32 v8, s[12:13], v2, v4", u(-1), 1, 0, kTrue},
    {"v_addc_co_u32 v8, vcc, v2, v4, vcc", 1, 2, 0, 4},
    {"v_subbrev_co_u32 v8, vcc, v2, v4, vcc", 1, 5, 0, 3},
    {"v_min_i32 v8, v2, v4", u(-1), 3, 0, u(-1)},
    {"v_min_u32 v8, v2, v4", u(-1), 3, 0, 3},
    {"v_max_i32 v8, v2, v4", u(-1), 3, 0, 3},
    {"v_max_u32 v8, v2, v4", u(-1), 3, 0, u(-1)},
    {"v_med3_i32 v8, v2, v4, v6", 9, u(-4), 2, 2},
    {"v_min3_i32 v8, v2, v4, v6", 9, 2, u(-4), u(-4)},
    {"v_min3_u32 v8, v2, v4, v6", 9, 2, u(-4), 2},
    {"v_max3_i32 v8, v2, v4, v6", u(-4), 2, 9, 9},
    {"v_max3_i32 v8, v2, v4, v6", 9, u(-4), 2, 9},
    {"v_mul_hi_u32 v8, v2, v4", u(-1), 3, 0, 2},
    {"v_mul_i32_i24 v8, v2, v4", 0x01ffffff, 3, 0, u(-3)},
    {"v_mad_u32_u24 v8, v2, v4, v6", 0xff800000, 2, 5, 0x1000005},
    {"v_mad_i32_i24 v8, v2, v4, v6", 0x00800000, 2, 5, u(5 - 0x1000000)},
    {"v_mad_u64_u32 v[8:9], vcc, v2, v4, v[6:7]", u(-1), 2, pair(2, 7), pair(0, 9)},
    {"v_mad_u64_u32 v[8:9], s[12:13], v2, v4, v[6:7]", 1, 1, kTrue, kTrue},
    {"v_mad_i64_i32 v[8:9], vcc, v2, v4, v[6:7]", u(-1), 2, 1, kTrue},
    {"v_lshl_add_u64 v[8:9], v[2:3], 4, s[10:11]", 0x10000000, pair(3, 1), 0, pair(3, 2)},
    {"v_lshl_add_u64 v[8:9], v[2:3], 5, -1", 3, 0, 0, 2},
    {"v_ashrrev_i64 v[8:9], 36, v[2:3]", pair(0, 0x80000000), 0, 0, pair(0xf8000000, u(-1))},
    {"v_add_lshl_u32 v8, v2, v4, v6", 1, 2, 33, 6},
    {"v_xad_u32 v8, v2, v4, v6", 3, 1, 5, 7},
    {"v_bfe_i32 v8, v2, 4, 8", 0xabcd, 0, 0, u(-0x44)},
    {"v_bfi_b32 v8, v2, v4, v6", 0xff, 0x1234, 0x5678, 0x5634},
    {"v_alignbit_b32 v8, v2, v4, 16", 0xaaaabbbb, 0xccccdddd, 0, 0xbbbbcccc},
    {"v_perm_b32 v8, v2, v4, v6", 0x77665544, 0x33221100, 0x07060302, 0x77663322},
    {"v_perm_b32 v8, v2, v4, v6", 0x80000000, 0x00007f00, 0x0d0c0b08, 0xff00ff00},
    {"v_bitop3_b32 v8, v2, v4, v6 bitop3:0x6c", 0xf0, 0xcc, 0xaa, 0x6c},
    {"v_bitop3_b16 v8, v2, v4, v6 bitop3:0xec", 0xaaaa12cd, 0xbbbbab00, 0xcccc00ff, 0x1111abcd},
    {"v_bitop3_b16 v8, v2, v4, v6 bitop3:0xf8", 0xaaaaab00, 0xbbbb12cd, 0xcccc00ff, 0x1111abcd},
    {"v_bfrev_b32 v8, v2", 0x00010006, 0, 0, 0x60008000},
    {"v_bfrev_b32 v8, -2", 0, 0, 0, 0x7fffffff},
    {"v_lshlrev_b16 v8, v2, v4", 16 + 8, 0x1234abcd, 0, 0xcd00},
    {"v_lshrrev_b16 v8, v2, v4", 16 + 8, 0x1234abcd, 0, 0xab},
    {"v_ffbh_u32 v8, v2", 0x00010000, 0, 0, 15},
    {"v_cndmask_b32 v8, v2, -|v4|, vcc", 1, f(2), 0, f(-2)},
    {"v_cndmask_b32 v8, 1.0, |v2|, s[10:11]", f(-3), 0, 0, f(1)},
    {"v_add_u16 v8, v2, v4", 0x1ffff, 2, 0, 1},
    {"v_mad_u16 v8, v2, v4, v6 op_sel:[1,0,0,1]", 0x30000, 2, 1, 0x00072222},
    {"v_or_b32_sdwa v8, v2, v4 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_1 src1_sel:BYTE_1",
     0x12000000, 0x3400, 0, 0x1234},
    {"v_or_b32_sdwa v8, v2, v4 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_0 src1_sel:DWORD",
     0x84838281, 0x12340000, 0, 0x12348281},
    {"v_or_b32_sdwa v8, v2, v4 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_0 src1_sel:DWORD",
     0x84838281, 0x12345600, 0, 0x12345681},
    {"v_or_b32_sdwa v8, v2, v4 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_1 src1_sel:DWORD",
     0x84838281, 0x12345600, 0, 0x56820000},
    {"v_or_b32_sdwa v8, v2, v4 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_3 src1_sel:DWORD",
     0x84838281, 0x12345600, 0, 0x56840000},
    {"v_lshlrev_b16_sdwa v8, v2, v4 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:DWORD src1_sel:WORD_1", 8,
     0x1234abcd, 0, 0x3400},
    {"v_lshrrev_b32_sdwa v8, v2, v4 dst_sel:BYTE_1 dst_unused:UNUSED_PAD src0_sel:DWORD src1_sel:DWORD", 16,
     0x1284abcd, 0, 0x8400},
    {"v_mov_b32_sdwa v8, sext(v2) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_0", 0x80, 0, 0,
     0xff802222},
    {"v_mov_b32_sdwa v8, v2 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD", 0x81, 0, 0, 0xffff8100},
    {"v_pk_add_u16 v8, v2, v4 op_sel_hi:[1,0]", 0x0001ffff, 0x00090002, 0, 0x00030001},
    {"v_pk_ashrrev_i16 v8, 15, v2 op_sel_hi:[0,1]", 0x80007fff, 0, 0, 0xffff0000},
    {"v_accvgpr_write_b32 a0, v2 / v_accvgpr_mov_b32 a1, a0 / v_accvgpr_read_b32 v8, a1", 42, 0, 0, 42},
    {"v_cmp_ge_i32 s[12:13], v2, v4", u(-1), 0, 0, 0},
    {"v_cmp_ge_u32 s[12:13], v2, v4", u(-1), 0, 0, kTrue},
    {"v_cmp_gt_u32 s[12:13], v2, v4", u(-1), 0, 0, kTrue},
    {"v_cmp_gt_u32 s[12:13], v2, v4", 4, 4, 0, 0},
    {"v_cmp_eq_u16 s[12:13], v2, v4", 0x10005, 0x20005, 0, kTrue},
    {"v_cmp_eq_u16 s[12:13], v2, v4", 0x105, 5, 0, 0},
    {"v_cmp_ne_u16 s[12:13], v2, v4", 0x10005, 0x20005, 0, 0},
    {"v_cmp_ne_u16 s[12:13], v2, v4", 0x105, 5, 0, kTrue},
    {"v_cmp_eq_u16_sdwa s[12:13], v2, v4 src0_sel:BYTE_0 src1_sel:DWORD", 0x185, 0x20085, 0, kTrue},
    {"v_cmp_eq_u16_sdwa s[12:13], v2, v4 src0_sel:BYTE_0 src1_sel:DWORD", 0x185, 0x185, 0, 0},
    {"v_cmp_ne_u16_sdwa vcc, v2, v4 src0_sel:BYTE_0 src1_sel:DWORD / s_mov_b64 s[12:13], vcc", 0x100, 0, 0,
     0},
    {"v_cmp_ne_u16_sdwa s[12:13], v2, v4 src0_sel:BYTE_0 src1_sel:DWORD", 0x101, 0, 0, kTrue},
    {"v_cmp_eq_u64 s[12:13], v[2:3], v[4:5]", pair(1, 2), pair(1, 2), 0, kTrue},
    {"v_cmp_eq_u64 s[12:13], v[2:3], v[4:5]", pair(1, 2), pair(1, 3), 0, 0},
    {"v_cmp_ne_u64 s[12:13], 0, v[2:3]", pair(0, 1), 0, 0, kTrue},
    {"v_cmp_ne_u64 s[12:13], 0, v[2:3]", 0, 0, 0, 0},
    {"v_cmp_lt_u64 s[12:13], s[8:9], v[4:5]", pair(9, 1), pair(0, 0x80000000), 0, kTrue},
    {"v_cmp_lt_u64 s[12:13], s[8:9], v[4:5]", pair(9, 1), pair(9, 1), 0, 0},
    {"v_cmp_le_u32 s[12:13], v2, v4", 4, 4, 0, kTrue},
    {"v_cmp_lt_u32 s[12:13], v2, v4", 4, 4, 0, 0},
    {"v_cmp_lt_i32 s[12:13], v2, v4", u(-1), 0, 0, kTrue},
    {"v_cmp_gt_i64 s[12:13], v[2:3], -1", pair(0, 1), 0, 0, kTrue},
};

constexpr Case kFloat[] = {
    {"v_fma_f32 v8, -v2, |v4|, 0.5", f(2), f(-3), 0, f(-5.5)},
    {"v_fma_f32 v8, v2, v2, v6", f(1 + 0x1p-12), 0, f(-1), f(0x1p-11 + 0x1p-24)},
    {"v_fmamk_f32 v8, v2, 0x41200000, v4", f(2), f(3), 0, f(23)},
    {"v_fmaak_f32 v8, v2, v4, 0x41200000", f(2), f(3), 0, f(16)},
    {"v_add_f32 v8, v2, v4 clamp", f(2), f(3), 0, f(1)},
    {"v_mul_f32 v8, 0.5, v2", f(0x1p-126), 0, 0, 0x00400000},
    {"v_max_f32 v8, v2, v4", kNan, f(-3), 0, f(-3)},
    {"v_max_f32 v8, v2, v4", f(-0.0), 0, 0, 0},
    {"v_min_f32 v8, v2, v4", 0, f(-0.0), 0, f(-0.0)},
    {"v_min_f32 v8, 0x7f7fffff, v2", kNan, 0, 0, 0x7f7fffff},
    {"v_min_f32 v8, v2, v4", f(1), kSignallingNan, 0, kNan | 1},
    {"v_max_f32 v8, v2, v4", kSignallingNan, f(1), 0, kNan | 1},
    {"v_max_f16 v8, v2, v4", 0x3c00, 0x7c01, 0, 0x7e01},
    {"v_max3_f32 v8, v2, v4, v6", kSignallingNan, f(3), f(2), f(2)},
    {"v_max3_f32 v8, v2, v4, v6", f(1), kNan, f(2), f(2)},
    {"v_maximum3_f32 v8, v2, v4, v6", f(1), kNan, f(2), kNan},
    {"v_med3_f32 v8, v2, v4, v6", f(5), f(-1), f(2), f(2)},
    {"v_exp_f32 v8, v2", 0xff800000, 0, 0, 0},
    {"v_exp_f32 v8, v2", f(-127), 0, 0, 0},
    {"v_exp_f32 v8, v2", f(128), 0, 0, 0x7f800000},
    {"v_log_f32 v8, v2", f(8), 0, 0, f(3)},
    {"v_log_f32 v8, v2", 1, 0, 0, 0xff800000},
    {"v_rcp_iflag_f32 v8, v2", f(4), 0, 0, f(0.25)},
    {"v_rsq_f32 v8, v2", f(4), 0, 0, f(0.5)},
    {"v_rndne_f32 v8, v2", f(2.5), 0, 0, f(2)},
    {"v_ldexp_f32 v8, v2, -2", f(3), 0, 0, f(0.75)},
    {"v_cvt_f32_u32 v8, v2", u(-1), 0, 0, f(0x1p32)},
    {"v_cvt_u32_f32 v8, v2", f(-3), 0, 0, 0},
    {"v_cvt_i32_f32 v8, v2", f(1e20), 0, 0, 0x7fffffff},
    {"v_cvt_f16_f32 v8, v2", f(65520), 0, 0, 0x7c00},
    {"v_cvt_f32_f16 v8, v2", 0x3c00c100, 0, 0, f(-2.5)},
    {"v_cvt_f32_f16 v8, v2", 1, 0, 0, f(0x1p-24)},
    {"v_cvt_f32_f16_sdwa v8, v2 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_1", 0xc0000000, 0, 0,
     f(-2)},
    {"v_cvt_pk_bf16_f32 v8, v2, v4", 0x3f808000, 0x3f818000, 0, 0x3f823f80},
    {"v_cvt_pk_f16_f32 v8, v2, v4", f(1), f(-2), 0, 0xc0003c00},
    {"v_cvt_pkrtz_f16_f32 v8, v2, v4", f(1e9), f(1.9999), 0, 0x3fff7bff},
    {"v_cvt_pk_fp8_f32 v8, v2, v4 op_sel:[0,0,1]", f(1), f(448), 0, 0x7e382222},
    {"v_cvt_scalef32_pk_bf16_fp8 v8, v2, 2.0 op_sel:[1,0,0]", 0xb8380000, 0, 0, 0xc0004000},
    {"v_cvt_scalef32_pk_bf16_fp8 v8, v2, 1.0", 0xb838fe01, 0, 0, 0xc3e03b00},
    {"v_cvt_scalef32_pk_bf16_fp8 v8, v2, v4", 0x4840, 0, 0, 0x01000080},
    {"v_cvt_scalef32_pk_f16_fp8 v8, v2, 1.0", 0xb838fe01, 0, 0, 0xdf001800},
    {"v_cvt_scalef32_pk_f16_fp8 v8, v2, v4 op_sel:[1,0,0]", 0xb83cfe01, f(-7), 0, 0xc4004600},
    {"v_cvt_pk_f32_fp8 v[8:9], v2", 0xb838fe01, 0, 0, pair(f(0x1p-9), f(-448))},
    {"v_cvt_pk_f32_fp8_sdwa v[8:9], v2 src0_sel:WORD_1", 0xb83cfe01, 0, 0, pair(f(1.5), f(-1))},
    {"v_pack_b32_f16 v8, v2, 1.0", 0xffff4000, 0, 0, 0x3c004000},
    {"v_add_f16 v8, 1.0, v2", 0xffff4000, 0, 0, 0x4200},
    {"v_fma_mix_f32 v8, v2, v4, v6 op_sel:[1,0,0] op_sel_hi:[1,0,1]", 0x40000000, f(3), 0x3c00, f(7)},
    {"v_fma_mixlo_f16 v8, v2, v4, 0", f(2), f(1.5), 0, 0x11114200},
    {"v_fma_mixhi_f16 v8, v2, -v4, 0", f(2), f(1.5), 0, 0xc2002222},
    {"v_fma_mix_f32 v8, v2, v4, v6 op_sel_hi:[1,0,0]", 0x44004000, f(3), f(1), f(7)},
    {"v_fma_mixlo_f16 v8, v2, v4, v6 op_sel_hi:[1,0,0]", 0x44004000, f(3), f(1), 0x11114700},
    {"v_fma_mixhi_f16 v8, v2, v4, v6 op_sel:[1,0,0] op_sel_hi:[1,0,0]", 0x44004000, f(3), f(1), 0x4a802222},
    {"v_pk_mul_f32 v[8:9], v[2:3], 2.0 op_sel_hi:[1,0]", pair(f(1), f(3)), 0, 0, pair(f(2), f(6))},
    {"v_pk_add_f32 v[8:9], v[2:3], s[10:11] op_sel:[0,1] op_sel_hi:[1,0] neg_hi:[0,1]", pair(f(1), f(3)),
     pair(f(4), f(8)), 0, pair(f(9), f(-1))},
    {"v_pk_fma_f16 v8, v2, v4, v6", 0x40003c00, 0x42004200, 0x3c003c00, 0x47004400},
    {"v_pk_mov_b32 v[8:9], v[2:3], v[4:5] op_sel:[1,0]", pair(1, 2), pair(3, 4), 0, pair(2, 3)},
    {"v_dot2_f32_f16 v8, v2, v4, v6", 0x40003c00, 0x42004400, f(1), f(11)},
    {"v_cmp_le_f32 s[12:13], v2, v4", f(-0.0), 0, 0, kTrue},
    {"v_cmp_ge_f32 s[12:13], v2, v4", kNan, 0, 0, 0},
    {"v_cmp_ge_f32 s[12:13], |s8|, v4", f(-2), f(2), 0, kTrue},
    {"v_cmp_lt_f32 s[12:13], v2, v4", f(-3), f(2), 0, kTrue},
    {"v_cmp_lt_f32 s[12:13], |v2|, v4", f(-2), f(2), 0, 0},
    {"v_cmp_lt_f32 s[12:13], v2, v4", kNan, f(2), 0, 0},
    {"v_cmp_nge_f32 s[12:13], v2, v4", f(1), f(2), 0, kTrue},
    {"v_cmp_nge_f32 s[12:13], v2, v4", f(2), f(2), 0, 0},
    {"v_cmp_nge_f32 s[12:13], v2, v4", kNan, f(2), 0, kTrue},
    {"v_cmp_nle_f32 s[12:13], |v2|, v4", f(-3), f(2), 0, kTrue},
    {"v_cmp_nle_f32 s[12:13], v2, v4", f(2), f(2), 0, 0},
    {"v_cmp_nle_f32 s[12:13], v2, v4", kNan, f(2), 0, kTrue},
    {"v_cmp_neq_f32 s[12:13], v2, v4", kNan, kNan, 0, kTrue},
    {"v_cmp_neq_f32 s[12:13], v2, v4", f(1), f(1), 0, 0},
    {"v_cmp_nlt_f32 s[12:13], v2, v4", kNan, 0, 0, kTrue},
    {"v_cmp_nlt_f32 s[12:13], v2, v4", f(-1), 0, 0, 0},
    {"v_cmp_ngt_f32 s[12:13], v2, v4", f(1), 0, 0, 0},
    {"v_cmp_lg_f32 s[12:13], v2, v4", kNan, 0, 0, 0},
    {"v_cmp_u_f32 s[12:13], v2, v4", 0, kNan, 0, kTrue},
    {"v_cmp_class_f32 s[12:13], v2, v4", 0x80000001, 1 << 4, 0, kTrue},
};

constexpr Case kFlushing[] = {
    {"v_mul_f32 v8, 0.5, v2", f(-0x1p-126), 0, 0, f(-0.0)},
    {"v_mul_f32 v8, 4.0, v2", 0x00400000, 0, 0, 0},
    {"v_pk_mul_f32 v[8:9], v[2:3], 4.0 op_sel_hi:[1,0]", pair(0x00400000, f(1)), 0, 0, pair(0, f(4))},
    {"v_mov_b32 v8, v2", 1, 0, 0, 1},
    {"v_add_f32 v8, v2, v4 mul:2", f(1), f(2), 0, f(6)},
    {"v_min_f32 v8, v2, v4", f(1), kSignallingNan, 0, f(1)},
    {"v_nop / s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 3 / v_mul_f32 v8, 4.0, v2", 0x00400000, 0, 0,
     f(0x1p-125)},
};

// gfx942's fp8 has a bias of 8, and numbers where gfx950's has NaNs.
constexpr Case kFnuz[] = {
    {"v_cvt_pk_f32_fp8 v[8:9], v2", 0xb83cff01, 0, 0, pair(f(0x1p-10), f(-240))},
    {"v_cvt_pk_f32_fp8_sdwa v[8:9], v2 src0_sel:WORD_1", 0xb83cff01, 0, 0, pair(f(0.75), f(-0.5))},
};

// Applies `instruction`, from v2 to v3, to each of `inputs`.
std::vector<uint32_t> map_lanes(const std::string& instruction, std::vector<uint32_t> inputs) {
  const size_t count = inputs.size();
  inputs.resize((count + 63) / 64 * 64);
  inputs = run_body(
      "v_lshl_add_u32 v1, s2, 8, v1 / global_load_dword v2, v1, s[4:5] / v_mov_b32 v3, 0 / s_waitcnt 0 / " +
          instruction + " / global_store_dword v1, v3, s[4:5]",
      inputs, 64, {}, inputs.size() / 64);
  inputs.resize(count);
  return inputs;
}

}  // namespace

TEST_CASE("each instruction does what the ISA guide says", "[instructions]") {
  use_chip("mi355x");
  run_cases(kScalar);
  run_cases(kInteger);
  run_cases(kFloat);
  run_cases(kFlushing, ".amdhsa_float_denorm_mode_32 0\n.amdhsa_ieee_mode 0");
  use_chip("mi300x");
  run_cases(kFnuz);
}

TEST_CASE("indexing moves the chosen source registers until it is turned off", "[instructions]") {
  use_chip("mi300x");
  const auto run = [](const std::string& body) {
    return run_body(
        "v_mov_b32 v2, 1 / v_mov_b32 v3, 10 / v_mov_b32 v4, 100 / v_mov_b32 v5, 1000 / s_mov_b32 m0, 0x10fff "
        "/ " +
            body +
            " / s_set_gpr_idx_off / v_add_u32 v9, v2, v3 / v_mov_b32 v10, m0 / global_store_dwordx3 v1, "
            "v[8:10], s[4:5]",
        {0, 0, 0}, 1);
  };
  using Words = std::vector<uint32_t>;
  CHECK(run("s_set_gpr_idx_on 2, gpr_idx(SRC0) / v_add_u32 v8, v2, v3") == Words{110, 11, 0x11f02});
  CHECK(run("s_set_gpr_idx_on 1, gpr_idx(SRC0,SRC2) / v_add3_u32 v8, 5, v2, v4") == Words{1006, 11, 0x15f01});
  for (const char* body : {"s_set_gpr_idx_on 16, gpr_idx(SRC0)", "s_set_gpr_idx_on 1, gpr_idx(DST)",
                           "s_set_gpr_idx_on 1, gpr_idx(SRC0) / s_mov_b32 m0, 0"})
    CHECK_THROWS_WITH(run(body), Catch::Contains("unsupported indexing"));
}

TEST_CASE("v_exp_f32 is within one unit in the last place", "[instructions]") {
  use_chip("mi300x");
  std::vector<uint32_t> inputs;
  for (int i = -12500; i < 12700; ++i) inputs.push_back(f(i * 0.01003F));
  const std::vector<uint32_t> results = map_lanes("v_exp_f32 v3, v2", inputs);
  int64_t worst = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t exact = f(std::exp2(double{std::bit_cast<float>(inputs[i])}));
    worst = std::max(worst, std::abs(exact - results[i]));
  }
  CHECK(worst <= 1);
}

TEST_CASE("8-bit floats convert as LLVM's APFloat does", "[instructions]") {
  const auto [chip, name, type] =
      GENERATE(table<const char*, std::string, Type>({{"mi300x", "fp8", Type::e4m3_fnuz},
                                                      {"mi300x", "bf8", Type::e5m2_fnuz},
                                                      {"mi355x", "fp8", Type::e4m3},
                                                      {"mi355x", "bf8", Type::e5m2}}));
  use_chip(chip);
  std::vector<uint32_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  const std::vector<uint32_t> widened = map_lanes("v_cvt_f32_" + name + " v3, v2", codes);
  for (const uint32_t code : codes) {
    const double expected = decode(type, code);
    REQUIRE((std::isnan(expected) ? std::isnan(std::bit_cast<float>(widened[code]))
                                  : widened[code] == f(expected)));
  }

  // Every value of both signs that has 5 fraction bits, from below the denormals to past the largest. Ties
  // are among them.
  std::vector<uint32_t> values;
  for (uint32_t bits = f(0x1p-20); bits < f(0x1p17); bits += 1 << 18)
    values.insert(values.end(), {bits, bits | 1U << 31});
  const std::vector<uint32_t> narrowed = map_lanes("v_cvt_pk_" + name + "_f32 v3, v2, 0", values);
  for (size_t i = 0; i < values.size(); ++i)
    REQUIRE(narrowed[i] == encode(type, std::bit_cast<float>(values[i])));
}

}  // namespace attune::sim::harness
