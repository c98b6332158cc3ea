// The templates and the generator, behind a plug-in. Only the plug-in links LLVM, so `attune` starts at once,
// and its other commands work without the plug-in. Templates and Schedules go by their names here.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/built.h"
#include "core/shape.h"

namespace attune {

struct Recipe {
  Arch arch = Arch::kGfx942;
  Problem problem;
  std::string schedule;

  auto operator<=>(const Recipe&) const = default;
};

class Toolchain {
 public:
  Toolchain() = default;
  Toolchain(const Toolchain&) = delete;
  Toolchain& operator=(const Toolchain&) = delete;
  virtual ~Toolchain() = default;

  virtual std::string version() const = 0;

  // Also if the Schedule is unknown.
  virtual std::optional<std::string> why_illegal(const Recipe& recipe) const = 0;

  // For code that this compiler did not build, and so has not checked: the first wait states that it lacks.
  virtual std::optional<std::string> why_unsafe(const Kernel& kernel) const = 0;

  virtual std::vector<std::string> templates(const Problem& problem) const = 0;
  // Most promising first.
  virtual std::vector<std::string> templates_for(const Problem& problem, const Shape& shape) const = 0;
  // Most promising first, beginning with the default. Throws InputError if the Problem is unsupported.
  virtual std::vector<std::string> schedules(Arch arch, const Problem& problem,
                                             const std::string& template_name) const = 0;
  // All that a search may try, beginning with those.
  virtual std::vector<std::string> space(Arch arch, const Problem& problem,
                                         const std::string& template_name) const = 0;

  // A legal recipe's Kernel without its code, which takes no compiling.
  virtual Kernel describe(const Recipe& recipe) const = 0;

  // Builds legal recipes in order, `jobs` at a time. `done` gets the index and outcome of each; no more are
  // started once it returns false.
  virtual void build(std::span<const Recipe> recipes, int jobs,
                     const std::function<bool(size_t, Built)>& done) const = 0;

  // One stage of a compilation. `changes` are a Schedule's whole name, or keys that replace those of the
  // first of `schedules` that they suit.
  virtual std::string emit(Arch arch, const Problem& problem, const std::string& template_name,
                           const std::string& changes, const std::string& stage) const = 0;
};

// Throws InputError if the plug-in is missing.
const Toolchain& installed_toolchain();
// Null if it is missing.
const Toolchain* toolchain_if_installed();

Built build_one(const Toolchain& toolchain, const Recipe& recipe);

// The first of the template's Schedules that compiles within the scratch limit, or else the first that
// compiles. Throws if there is none.
Kernel default_kernel(const Toolchain& toolchain, Arch arch, const Problem& problem,
                      const std::string& template_name);

}  // namespace attune
