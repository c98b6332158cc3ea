#include <algorithm>

#include "generator/amd_hazards.h"
#include "templates/templates.h"
#include "tuner/compiler.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

Variant variant_of(const Recipe& recipe) {
  return {recipe.arch, recipe.problem, parse_schedule(recipe.schedule)};
}

// A whole name leaves out the keys that are at their own defaults. Changes are made to the first Schedule of
// the space that they suit, so those that were written for an earlier release's default still work.
Schedule schedule_from(const std::string& text, Arch arch, const Problem& problem, Template kind) {
  const std::vector<Schedule> bases = schedule_space(arch, problem, kind);
  if (bases.empty() || to_string(parse_schedule(text)) == text) return parse_schedule(text, {.kind = kind});
  const auto suited = std::ranges::find_if(
      bases, [&](const Schedule& base) { return !why_illegal({arch, problem, parse_schedule(text, base)}); });
  return parse_schedule(text, suited != bases.end() ? *suited : bases.front());
}

template <class Value>
std::vector<std::string> names_of(const std::vector<Value>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Value& value : values) names.push_back(to_string(value));
  return names;
}

class Plugin final : public Toolchain {
 public:
  std::string version() const override { return compiler_version(); }

  std::optional<std::string> why_illegal(const Recipe& recipe) const override {
    try {
      return attune::why_illegal(variant_of(recipe));
    } catch (const InputError& error) {
      return error.what();
    }
  }

  std::optional<std::string> why_unsafe(const Kernel& kernel) const override {
    if (traits(kernel.arch).family == Family::kHopper) return std::nullopt;
    try {
      for (const auto& [role, entry] : kernel.entries) require_wait_states(kernel.arch, entry.code.bytes());
    } catch (const Error& error) {
      return error.what();
    }
    return std::nullopt;
  }

  std::vector<std::string> templates(const Problem& problem) const override {
    return names_of(templates_of(problem));
  }

  std::vector<std::string> templates_for(const Problem& problem, const Shape& shape) const override {
    return names_of(attune::templates_for(problem, shape));
  }

  std::vector<std::string> schedules(Arch arch, const Problem& problem,
                                     const std::string& template_name) const override {
    return names_of(candidate_schedules(arch, problem, parse_value<Template>(template_name, "the template")));
  }

  std::vector<std::string> space(Arch arch, const Problem& problem,
                                 const std::string& template_name) const override {
    return names_of(schedule_space(arch, problem, parse_value<Template>(template_name, "the template")));
  }

  Kernel describe(const Recipe& recipe) const override { return describe_kernel(variant_of(recipe)); }

  void build(std::span<const Recipe> recipes, int jobs,
             const std::function<bool(size_t, Built)>& done) const override {
    std::vector<Variant> variants;
    for (const Recipe& recipe : recipes) variants.push_back(variant_of(recipe));
    compile_all(variants, jobs, [&](size_t index, Compilation compilation) {
      return done(index, {std::move(compilation.kernel), std::move(compilation.failure)});
    });
  }

  std::string emit(Arch arch, const Problem& problem, const std::string& template_name,
                   const std::string& changes, const std::string& stage) const override {
    const auto kind = parse_value<Template>(template_name, "the template");
    const Schedule schedule = schedule_from(changes, arch, problem, kind);
    if (schedule.kind != kind) throw InputError("the schedule names another template");
    return attune::emit({arch, problem, schedule}, parse_value<Stage>(stage, "the stage to emit"));
  }
};

}  // namespace
}  // namespace attune

extern "C" __attribute__((visibility("default"))) const attune::Toolchain* attune_toolchain() {
  static const attune::Plugin kPlugin;
  return &kPlugin;
}
