#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>

#include "core/fields.h"

namespace attune {

enum class Template {
  kPrefill,   // Waves divide the rows, and all read the same keys.
  kDecode,    // Waves divide the keys, and all hold the same few rows.
  kBackward,  // A kernel for dQ, whose waves divide the rows as prefill's do, and one for dK and dV.
};

constexpr std::array<std::string_view, 3> enum_names(Template) { return {"prefill", "decode", "backward"}; }

// Where Q lives during a sweep.
enum class Queries { kAuto, kRegisters, kShared };

constexpr std::array<std::string_view, 3> enum_names(Queries) { return {"auto", "registers", "shared"}; }

// On AMD, which of two waves that take turns on a SIMD issues first.
enum class Priorities {
  kAuto,
  kNone,
  kProducts,  // The one that multiplies.
  kRanked,    // That, and of two that do vector work, the one that is behind.
};

constexpr std::array<std::string_view, 4> enum_names(Priorities) {
  return {"auto", "none", "products", "ranked"};
}

// How a Problem is computed. Stored names lack the keys that came after them, so a new key's default must
// give the kernels that there were without it.
struct Schedule {
  Template kind = Template::kPrefill;
  int waves = 4;  // Those that compute. Hopper adds four that only copy.
  int rows_per_wave = 32;
  int keys_per_block = 64;  // Keys that the workgroup stages at a time.
  int stages = 2;           // Blocks that LDS holds.
  int matrix_rows = 32;     // Query rows in one matrix instruction.
  bool stagger = false;     // Groups of waves alternate, so that one's softmax runs under another's products.
  bool persistent = false;  // A workgroup does many tiles, and fetches each while it finishes the one before.

  // This many waves compute the same weights, and divide V's channels. It is for heads whose output one wave
  // cannot hold, and for invariant decode, whose keys may not be divided.
  int channel_parts = 1;

  // Those waves do not repeat each other's work. In decode each weighs a part of the keys, and they exchange
  // weights. In prefill the first of them weighs all the keys, and hands the weights on.
  bool shares_weights = false;

  // Or, in decode on AMD, they divide the channels of Q and K too, and add up their shares of each score.
  bool shares_scores = false;

  bool fp8_weights = false;  // With wgmma on fp8, only Q and K are widened. The product with V stays in fp8.
  bool lags = true;  // Prefill takes a block's V a step after its K, so that softmax holds up neither.
  bool skips_maxima =
      false;  // Weights are made at once, and made again if their sums show that one is too large.

  // In the backward pass the keys above are the dQ kernel's, and these are those of the kernel for dK and dV.
  // Each of its waves has `rows_per_wave` keys, and `dkdv_parts` waves with the same keys divide the
  // channels.
  int dkdv_waves = 0;
  int queries_per_block = 0;
  int dkdv_stages = 0;
  int dkdv_parts = 0;
  bool spills_scores = false;  // Where a call has room, that kernel stores dS, and dQ is one product.

  // The rest refine a tiling, and touch no arithmetic. Each is illegal where it would change nothing.
  Queries queries = Queries::kAuto;
  bool direct_loads = false;  // On AMD, blocks go straight to LDS, into a third stage.
  int read_ahead = 0;         // On AMD, more or fewer operands on their way from LDS than its latency asks.
  bool interleaves = true;    // On AMD, copies and vector work go into the gaps between MFMAs.
  Priorities priorities = Priorities::kAuto;
  int workgroups_per_unit = 0;  // Registers are budgeted for this many. With 0, for as many as seem to fit.
  bool evicts_first = false;    // On AMD, the caches are told that K and V will not be read again.
  int heads_together = 0;       // The order of a grid: see core/launch_geometry.h.
  int list_cuts = 1;            // A work list's pieces are this many times shorter than the step needs.
  bool list_mixes = true;       // A work list runs thin pieces beside wide ones, and not after them.

  // The parts into which the waves divide prefill's rows, or decode's keys.
  int slices() const { return waves / channel_parts; }
  bool divides_keys() const { return kind == Template::kDecode && slices() > 1; }
  int rows_per_workgroup() const {
    return kind == Template::kDecode ? rows_per_wave : slices() * rows_per_wave;
  }
  int key_parts() const { return kind != Template::kDecode ? 1 : shares_weights ? waves : slices(); }
  int keys_per_wave() const { return keys_per_block / key_parts(); }
  bool has_lag() const { return kind == Template::kPrefill && lags; }
  int keys_per_workgroup() const { return dkdv_waves / dkdv_parts * rows_per_wave; }
  // Decode's time follows each sequence's length alone, so it gives the long ones more of a launch's splits.
  bool balances_splits() const { return kind == Template::kDecode; }
  auto operator<=>(const Schedule&) const = default;
};

// "template=prefill,waves=4,rows_per_wave=32,keys_per_block=64,stages=2,matrix_rows=32,..."
std::string to_string(const Schedule& schedule);
// Keys that `text` leaves out keep their values from `base`.
Schedule parse_schedule(std::string_view text, const Schedule& base = {});

}  // namespace attune
