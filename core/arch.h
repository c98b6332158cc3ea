// The GPU architectures, and what each can do. Code that serves several asks a trait, never a name.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "core/data_type.h"
#include "core/fields.h"

namespace attune {

enum class Arch { kGfx942, kGfx950, kSm90a };

constexpr std::array<std::string_view, 3> enum_names(Arch) { return {"gfx942", "gfx950", "sm_90a"}; }

// Picks from a table that has a row for each Arch, in the enum's order. A missing row does not compile.
template <class Row, size_t kRows>
constexpr const Row& row_for(Arch arch, const std::array<Row, kRows>& table) {
  static_assert(kRows == enum_names(Arch{}).size(), "this table needs one row for each Arch");
  return table[static_cast<size_t>(arch)];
}

// Decides the driver, LLVM's back end, and the instructions that all of a vendor's chips share.
enum class Vendor { kAmd, kNvidia };

// Chips of one family share a target: the products and the pipeline in its folder of templates/tile/.
enum class Family { kCdna, kHopper };

struct ArchTraits {
  Vendor vendor;
  Family family;
  int wave_size;         // Lanes in a wave, which NVIDIA calls a warp.
  int max_shared_bytes;  // The most LDS (shared memory) that one workgroup can have.
  int bank_bytes;        // The width of all of shared memory's banks together.
  DataType fp8;          // The dialect that it computes in.

  int mma_operand_bytes;   // What a lane brings of a 16-bit operand to one matrix instruction.
  bool double_rate_fp8;    // A matrix instruction takes 32 fp8 elements from each lane, at twice the rate.
  bool transposing_reads;  // One instruction reads a 16-bit matrix from shared memory, transposed.
  bool lane_swaps;         // One instruction swaps registers between lanes that are 16 or 32 apart.
  bool rounds_to_bf16;     // One instruction rounds two f32 values to bf16.
  bool widens_fp8;         // One instruction converts two fp8 values to either 16-bit type.
  bool transposing_fp8_reads = false;  // As transposing_reads, for an 8-bit matrix.
  int transcendental_slots = 1;  // An exponential holds up its wave as long as this many plain instructions.
  int direct_load_bytes = 0;     // The most that a lane's bounded load can put straight into shared memory.

  bool bounded_loads;        // A global load can be given a bound, past which it reads zeros.
  bool write_through_l1;     // Each store goes on to L2 at once, so it should fill whole cache lines.
  bool scalar_arguments;     // A kernel fetches its arguments by scalar loads, which may miss their cache.
  bool dynamic_shared;       // A launch asks for the kernel's shared memory. Otherwise the code declares it.
  bool overlapped_launches;  // A kernel may start while the one before it still runs.
  bool one_l2;               // Otherwise each die has its own, and the dies take the workgroups in turn.
};

inline constexpr std::array kArchTraits = {
    // gfx942
    ArchTraits{.vendor = Vendor::kAmd,
               .family = Family::kCdna,
               .wave_size = 64,
               .max_shared_bytes = 64 * 1024,
               .bank_bytes = 128,
               .fp8 = DataType::kE4m3fnuz,
               .mma_operand_bytes = 8,
               .transcendental_slots = 4,
               .direct_load_bytes = 4,
               .bounded_loads = true,
               .write_through_l1 = true,
               .scalar_arguments = true},
    // gfx950
    ArchTraits{.vendor = Vendor::kAmd,
               .family = Family::kCdna,
               .wave_size = 64,
               .max_shared_bytes = 160 * 1024,
               .bank_bytes = 256,
               .fp8 = DataType::kE4m3fn,
               .mma_operand_bytes = 16,
               .double_rate_fp8 = true,
               .transposing_reads = true,
               .lane_swaps = true,
               .rounds_to_bf16 = true,
               .widens_fp8 = true,
               .transposing_fp8_reads = true,
               .transcendental_slots = 2,
               .direct_load_bytes = 16,
               .bounded_loads = true,
               .write_through_l1 = true,
               .scalar_arguments = true},
    // sm_90a
    ArchTraits{.vendor = Vendor::kNvidia,
               .family = Family::kHopper,
               .wave_size = 32,
               .max_shared_bytes = 227 * 1024,
               .bank_bytes = 128,
               .fp8 = DataType::kE4m3fn,
               .mma_operand_bytes = 16,
               .transposing_reads = true,
               .rounds_to_bf16 = true,
               .dynamic_shared = true,
               .overlapped_launches = true,
               .one_l2 = true},
};

constexpr const ArchTraits& traits(Arch arch) { return row_for(arch, kArchTraits); }

constexpr bool is_amd(Arch arch) { return traits(arch).vendor == Vendor::kAmd; }
constexpr int wave_size(Arch arch) { return traits(arch).wave_size; }
constexpr int max_shared_bytes(Arch arch) { return traits(arch).max_shared_bytes; }
constexpr DataType fp8_dialect(Arch arch) { return traits(arch).fp8; }

}  // namespace attune
