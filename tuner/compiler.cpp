#include "tuner/compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "core/error.h"
#include "core/pack_container.h"
#include "core/process/child.h"
#include "generator/compile_cache.h"
#include "generator/lowering.h"
#include "templates/templates.h"

namespace attune {
namespace {

std::string cannot_build(const Variant& variant, std::string_view reason) {
  return fmt::format("cannot build {} for {}: {}", to_string(variant.schedule), to_string(variant.arch),
                     reason);
}

void require_legal(const Variant& variant) {
  validate(variant.problem);
  if (const auto reason = why_unsupported(variant.arch, variant.problem)) throw InputError(*reason);
  if (const auto reason = why_illegal(variant)) throw InputError(cannot_build(variant, *reason));
}

void note_unusable_cache() {
  static std::once_flag noted;
  std::call_once(noted, [] {
    if (const auto reason = why_not_cached()) fmt::print(stderr, "attune: note: {}\n", *reason);
  });
}

// How a child process hands back a variant's code objects, in the order of roles_of.
constexpr ContainerFormat kObjects{"ATTUNECO", 1, "compiler's output"};

// Each entry point is a module of its own, so it is compiled again only when its own source changes, and the
// variants of a Problem share the utility kernels through the cache. This runs in a child process.
std::string compile_entries(const Variant& variant) {
  ContainerWriter writer(kObjects);
  for (Role role : roles_of(variant.problem, variant.schedule.spills_scores)) {
    ir::Builder builder(variant.arch);
    build_entry(builder, variant, role);
    const CodeObject object = compile_cached(builder);
    writer.text(object.bytes);
    writer.number(object.resources.vector_registers);
    writer.number(object.resources.spill_bytes);
  }
  return writer.finish();
}

// Every Problem must have a kernel, so a default may spill. Hopper's copying waves have so few registers that
// they often spill a little, outside their loop; its times are measured, and show what that costs.
std::optional<std::string> why_spills(const Variant& variant, const Resources& resources) {
  const bool is_default =
      candidate_schedules(variant.arch, variant.problem, variant.schedule.kind).at(0) == variant.schedule;
  const int tolerated_bytes = traits(variant.arch).family == Family::kHopper ? 128 : 0;
  if (is_default || resources.spill_bytes <= tolerated_bytes) return std::nullopt;
  return fmt::format("it spills {} bytes of registers", resources.spill_bytes);
}

Compilation to_compilation(const Variant& variant, const ChildResult& result) {
  if (!result.succeeded) return {.failure = result.output};
  ContainerReader reader(kObjects, result.output);
  Kernel kernel = describe_kernel(variant);
  Resources most;
  for (Role role : roles_of(variant.problem, variant.schedule.spills_scores)) {
    kernel.entries.at(role).code = Code(std::string(reader.text()));
    most.vector_registers = std::max(most.vector_registers, reader.number());
    most.spill_bytes = std::max(most.spill_bytes, reader.number());
  }
  if (const auto spills = why_spills(variant, most)) return {.failure = *spills, .resources = most};
  return {.kernel = std::move(kernel), .resources = most};
}

}  // namespace

void compile_all(std::span<const Variant> variants, int jobs,
                 const std::function<bool(size_t, Compilation)>& done) {
  for (const Variant& variant : variants) {
    require_legal(variant);
    toolchain_version(variant.arch);  // Asks ptxas once, and not in every child.
  }
  note_unusable_cache();
  run_in_children(
      variants.size(), jobs, [&](size_t index) { return compile_entries(variants[index]); },
      [&](size_t index, const ChildResult& result) {
        return done(index, to_compilation(variants[index], result));
      });
}

Kernel compile(const Variant& variant) {
  Compilation outcome;
  compile_all({&variant, 1}, 1, [&](size_t, Compilation compilation) {
    outcome = std::move(compilation);
    return true;
  });
  if (outcome.kernel) return *outcome.kernel;
  if (outcome.resources.spill_bytes > 0) throw InputError(cannot_build(variant, outcome.failure));
  throw Error(cannot_build(variant, outcome.failure));
}

std::string emit(const Variant& variant, Stage stage) {
  require_legal(variant);
  const auto whole_module = [&](size_t) {
    ir::Builder builder(variant.arch);
    for (Role role : roles_of(variant.problem, variant.schedule.spills_scores))
      build_entry(builder, variant, role);
    return stage == Stage::kObject ? encode(compile_cached(builder)) : lower(builder, stage).bytes;
  };
  if (stage == Stage::kObject) note_unusable_cache();
  ChildResult outcome;
  run_in_children(1, 1, whole_module, [&](size_t, ChildResult result) {
    outcome = std::move(result);
    return true;
  });
  if (!outcome.succeeded) throw Error(cannot_build(variant, outcome.output));
  if (stage != Stage::kObject) return outcome.output;
  std::optional<CodeObject> object = decode_code_object(outcome.output);
  if (!object) throw Error(cannot_build(variant, "the compiler's output is damaged"));
  if (const auto spills = why_spills(variant, object->resources))
    fmt::print(stderr, "attune: note: the tuner would drop this schedule, since {}\n", *spills);
  return std::move(object->bytes);
}

std::string compiler_version() { return toolchain_version(Arch::kGfx942); }

}  // namespace attune
