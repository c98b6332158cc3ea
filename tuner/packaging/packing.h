// From a database to a pack. Unless the user trusts the database, only its Schedules are used: the code is
// generated here, and must have the digest that was measured.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "db/database.h"
#include "db/winners.h"
#include "tuner/toolchain.h"

namespace attune {

// Today's code for some rows' Schedules.
class Regenerated {
 public:
  Regenerated(const Toolchain& toolchain, std::span<const Measurement> rows, int jobs);

  // Why a readable row does not describe today's code, or nothing if it does. Its Schedule must be one of
  // those rows'.
  std::optional<std::string> why_stale(const Measurement& row) const;
  const Kernel& kernel(const Measurement& row) const;

 private:
  const Toolchain& toolchain_;
  std::map<Recipe, Built> built_;
};

struct PackOptions {
  std::optional<Arch> arch;  // Only this one.
  bool trust_code = false;
  int jobs = 1;
};

struct Packed {
  Pack pack;
  Standings standings;
};

// Beside the winners it holds, for each Problem, every template's default kernel, and for a paged one those
// for any page size. With a null `toolchain` it holds only trusted code. Throws InputError if nothing can be
// packed.
Packed make_pack(const Database& database, const Toolchain* toolchain, const PackOptions& options);

// Every template's default kernel for just these Problems, with nothing tuned. Throws if one gets no kernel.
Pack default_pack(const Toolchain& toolchain, Arch arch, std::span<const Problem> problems, int jobs);

}  // namespace attune
