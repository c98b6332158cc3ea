#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/arch.h"
#include "core/digest.h"
#include "core/problem.h"

namespace attune {

// An AMD code object, a cubin, or PTX text. Copies share the bytes.
class Code {
 public:
  Code() : Code(std::string()) {}
  explicit Code(std::string bytes)
      : digest_(attune::digest(bytes)), bytes_(std::make_shared<const std::string>(std::move(bytes))) {}

  const std::string& bytes() const { return *bytes_; }
  const std::string& digest() const { return digest_; }
  bool operator==(const Code& other) const { return digest_ == other.digest_; }

 private:
  std::string digest_;
  std::shared_ptr<const std::string> bytes_;
};

// What a launch does.
enum class Role {
  kAttention,
  kCombine,  // Folds the splits' partial results.
  kAppend,   // These three are in core/utility_args.h.
  kMerge,
  kCheck,
  kList,   // See core/work_list.h.
  kDelta,  // The rest are the backward pass's, in core/backward_args.h.
  kClear,
  kSinkGradients,
  kKeyGradients,
  kQueryGradients,
  kSpillingKeyGradients,
  kSpilledQueryGradients,
};

constexpr auto enum_names(Role) {
  return std::to_array<std::string_view>({"attention", "combine", "append", "merge", "check", "list", "delta",
                                          "clear", "dsinks", "dkdv", "dq", "dkdv_spilling", "dq_spilled"});
}

inline constexpr std::array kForwardRoles = {Role::kAttention, Role::kCombine, Role::kAppend,
                                             Role::kMerge,     Role::kCheck,   Role::kList};

inline constexpr const char* kCombineEntry = "attune_combine";
inline constexpr int kCombineThreads = 256;

// One function that a GPU can launch.
struct EntryPoint {
  std::string name;
  int threads = 0;
  int dynamic_shared_bytes = 0;  // To request at launch. AMD kernels declare their LDS, and have 0 here.
  Code code;                     // Its own, except in format 1 files, where a Kernel's five share one.

  bool operator==(const EntryPoint&) const = default;
};

// A compiled variant: all the entry points that a plan for its Problem may launch.
struct Kernel {
  Arch arch = Arch::kGfx942;
  Problem problem;
  std::string schedule;        // The Schedule's name. Only the templates interpret it.
  int rows_per_workgroup = 0;  // A row is one query token of one query head.
  int keys_per_block = 0;      // Splits begin at multiples of this.
  // If not 0, attention is persistent: this many workgroups for each compute unit share out the grid.
  int resident_workgroups = 0;
  // Whether a ragged batch's splits are shared out by length, and not equally among its sequences.
  bool balances_splits = false;
  std::string contract;  // Its contract_name, as of the attune that compiled it.
  std::map<Role, EntryPoint> entries;
  int workgroups_per_unit = 1;  // That a compute unit holds at once.
  // In the backward pass, the keys of a dK and dV workgroup. `workgroups_per_unit` is that kernel's too, and
  // `rows_per_workgroup` and `keys_per_block` are the dQ kernel's.
  int keys_per_workgroup = 0;
  int heads_together = 0;  // The order of its grid: see core/launch_geometry.h.

  // Those of format 1 files have no such entry point, and lose the tokens that lie past a plan's bounds.
  bool takes_lists() const { return entries.contains(Role::kList); }
  // Their append knows no slots, either.
  bool takes_slots() const { return takes_lists(); }
  bool spills_scores() const { return entries.contains(Role::kSpillingKeyGradients); }
  const EntryPoint& attention() const { return entries.at(Role::kAttention); }
  bool operator==(const Kernel&) const = default;
};

// The entry points of a Problem's Kernel, which in the backward pass may spill dS.
std::vector<Role> roles_of(const Problem& problem, bool spills_scores);

// Identifies the code that a Measurement checks and times: the list, attention and combine, or all of the
// backward pass but its index check. So a change to any other entry point leaves the row current.
std::string code_digest(const Kernel& kernel);

}  // namespace attune
