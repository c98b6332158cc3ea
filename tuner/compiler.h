// From a Variant to a Kernel: the templates and the generator, joined.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/kernel.h"
#include "generator/code_object.h"
#include "templates/variant.h"

namespace attune {

struct Compilation {
  std::optional<Kernel> kernel;  // Empty if the compiler failed, or the kernel spills registers.
  std::string failure;           // Why it is empty.
  Resources resources;
};

// Compiles through the cache, `jobs` variants at a time, each in a child process. `done` gets each variant's
// index and outcome in the order of completion; no more are started once it returns false. Throws InputError
// if a variant is illegal. Call it while the process has no other threads at work.
void compile_all(std::span<const Variant> variants, int jobs,
                 const std::function<bool(size_t index, Compilation)>& done);

// Compiles one variant through the cache. Throws InputError if it is illegal or spills.
Kernel compile(const Variant& variant);

// One stage of a variant's compilation, as `attune generate` writes it: with all its entry points in one
// module. Throws InputError if it is illegal.
std::string emit(const Variant& variant, Stage stage);

// Names the compiler's version, for a database's provenance.
std::string compiler_version();

}  // namespace attune
