#include "tuner/compiler.h"

#include <fmt/format.h>

#include <climits>

#include "core/error.h"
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

// This runs in a child process.
std::string build(const Variant& variant, Stage stage) {
  ir::Builder builder(variant.arch);
  build_variant(builder, variant);
  return stage == Stage::kObject ? encode(compile_cached(builder)) : lower(builder, stage).bytes;
}

// Every Problem must have a kernel, so a default may spill. Hopper's copying waves have so few registers that
// they often spill a little, outside their loop; its times are measured, and show what that costs.
int tolerated_spill_bytes(const Variant& variant) {
  if (candidate_schedules(variant.arch, variant.problem, variant.schedule.kind).at(0) == variant.schedule)
    return INT_MAX;
  return is_amd(variant.arch) ? 0 : 128;
}

Compilation to_compilation(const Variant& variant, const ChildResult& result) {
  if (!result.succeeded) return {.failure = result.output};
  std::optional<CodeObject> object = decode_code_object(result.output);
  if (!object) return {.failure = "the compiler's output is damaged"};
  Compilation compilation{.resources = object->resources};
  if (object->resources.spill_bytes > tolerated_spill_bytes(variant)) {
    compilation.failure = fmt::format("it spills {} bytes of registers", object->resources.spill_bytes);
  } else {
    compilation.kernel = describe_kernel(variant);
    compilation.kernel->code = std::move(object->bytes);
  }
  return compilation;
}

}  // namespace

void compile_all(std::span<const Variant> variants, int jobs,
                 const std::function<bool(size_t, Compilation)>& done) {
  for (const Variant& variant : variants) {
    require_legal(variant);
    toolchain_version(variant.arch);  // Asks ptxas once, and not in every child.
  }
  run_in_children(
      variants.size(), jobs, [&](size_t index) { return build(variants[index], Stage::kObject); },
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
  if (!outcome.kernel && outcome.resources.spill_bytes > 0)
    throw InputError(cannot_build(variant, outcome.failure));
  throw Error(cannot_build(variant, outcome.failure));
}

std::string emit(const Variant& variant, Stage stage) {
  if (stage == Stage::kObject) return compile(variant).code;
  require_legal(variant);
  ChildResult outcome;
  run_in_children(
      1, 1, [&](size_t) { return build(variant, stage); },
      [&](size_t, ChildResult result) {
        outcome = std::move(result);
        return true;
      });
  if (!outcome.succeeded) throw Error(cannot_build(variant, outcome.output));
  return outcome.output;
}

std::string compiler_version() { return toolchain_version(Arch::kGfx942); }

}  // namespace attune
