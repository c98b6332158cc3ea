#include "tuner/doctor/doctor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/file.h"
#include "core/pack.h"
#include "core/scratch_limit.h"
#include "tuner/doctor/kernel_checks.h"
#include "tuner/measure/measurer.h"
#include "tuner/measure/supervisor.h"
#include "tuner/toolchain.h"
#include "tuner/verify/invariance.h"

namespace attune {
namespace {

constexpr Problem kTestProblem{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};
constexpr Shape kTestShape{.batch = 2, .heads_q = 4, .heads_kv = 1, .seqlen_q = 4, .seqlen_kv = 1024};
constexpr Problem kTestGradients{.causal = true, .pass = Pass::kBackward};
constexpr Shape kTrainingShape{.batch = 2, .heads_q = 2, .heads_kv = 1, .seqlen_q = 200, .seqlen_kv = 200};

using Family = std::vector<Kernel>;  // Kernels that must give the same bits.

std::map<Problem, Family> invariant_families(Arch arch, const Toolchain* toolchain,
                                             const std::optional<Pack>& pack) {
  std::map<Problem, Family> families;
  if (pack) {
    for (const Kernel& kernel : pack->kernels) {
      if (kernel.arch == arch && kernel.problem.invariant())
        families[arithmetic_of(kernel.problem)].push_back(kernel);
    }
  } else if (toolchain != nullptr) {
    // A padded batch in training, and a paged cache in rollout.
    const Problem padded{.causal = true, .numerics = Numerics::kInvariant, .key_mask = true};
    Problem paged = kTestProblem;
    paged.numerics = Numerics::kInvariant;
    Problem packed = kTestGradients;
    packed.numerics = Numerics::kInvariant;
    for (const Problem& problem : {paged, padded, packed, with_pass(padded, Pass::kBackward)}) {
      for (const std::string& template_name : toolchain->templates(problem)) {
        families[arithmetic_of(problem)].push_back(default_kernel(*toolchain, arch, problem, template_name));
      }
    }
  }
  return families;
}

Finding invariance_test(const std::string& device, const Toolchain* toolchain,
                        const std::optional<Pack>& pack, Diagnosis& diagnosis) {
  const std::string subject = device + " invariance";
  const Run kind = probe_device(device);
  const auto families = invariant_families(parse_value<Arch>(kind.arch, "arch"), toolchain, pack);
  for (const auto& [arithmetic, kernels] : families) {
    for (const Kernel& kernel : kernels) diagnosis.note_scratch(kernel, kind.compute_units);
  }
  if (families.empty()) return {subject, "untested", "give --pack with invariant kernels to test it"};
  try {
    const std::string difference = in_child([&] {
      const Gpu gpu(device);
      for (const auto& [arithmetic, kernels] : families) {
        if (const auto found = family_difference(gpu, kernels)) return *found;
      }
      return std::string();
    });
    if (!difference.empty()) return {subject, "failed", difference};
  } catch (const Error& error) {
    return {subject, "failed", error.what()};
  }
  std::set<std::string> contracts;
  for (const auto& [arithmetic, kernels] : families) contracts.insert(kernels.front().contract);
  return {subject, "ok",
          fmt::format("no bit depends on how a token is served: {}", fmt::join(contracts, ", "))};
}

// Each kernel goes through the tuner's own steps: the edge cases, timing, and a check at full size.
Finding self_test(const std::string& name, bool was_named, const Toolchain* toolchain,
                  const std::optional<Pack>& pack, Diagnosis& diagnosis) {
  const Devices devices = find_devices({&name, 1}, 1);
  const Run& kind = devices.kind;
  const std::string about =
      fmt::format("{}, {}, {} compute units, {}", kind.model, kind.arch, kind.compute_units, kind.driver);
  Job job{.arch = parse_value<Arch>(kind.arch, "arch"), .options = {.budget_seconds = 0}};
  if (pack) {
    std::ranges::copy_if(pack->kernels, std::back_inserter(job.kernels),
                         [&](auto& kernel) { return kernel.arch == job.arch; });
  } else if (toolchain != nullptr) {
    for (const Problem& problem : {kTestProblem, kTestGradients}) {
      for (const std::string& template_name : toolchain->templates(problem))
        job.kernels.push_back(default_kernel(*toolchain, job.arch, problem, template_name));
    }
  }
  if (job.kernels.empty()) {
    return {name, pack && was_named ? "failed" : "untested",
            about + (pack ? "; the pack has no kernel for it" : "; give --pack to test it")};
  }
  for (int index = 0; index < std::ssize(job.kernels); ++index) {
    const Problem& problem = job.kernels[index].problem;
    diagnosis.note_scratch(job.kernels[index], kind.compute_units);
    job.tasks.push_back({problem, problem.backward() ? kTrainingShape : kTestShape, 1, {index}});
  }
  std::string failure;
  const JobSummary summary = run_job(job, devices, 0, [&](std::span<const Measurement> rows, const Job&) {
    for (const Measurement& row : rows) {
      if (is_failure(row.status)) failure = "; " + row.detail;
    }
  });
  const auto backward = std::ranges::count_if(job.kernels, &Problem::backward, &Kernel::problem);
  const std::string gradients = backward > 0 ? fmt::format(" (backward: {})", backward) : "";
  return {name, summary.tuned == std::ssize(job.kernels) ? "ok" : "failed",
          fmt::format("{}; {} of {} kernels passed{}{}", about, summary.tuned, job.kernels.size(), gradients,
                      failure)};
}

}  // namespace

void Diagnosis::note_scratch(const Kernel& kernel, int compute_units) {
  const std::optional<std::string> warning = scratch_warning(kernel, compute_units);
  if (warning && std::ranges::count(notes, *warning) == 0) notes.push_back(*warning);
}

Diagnosis diagnose(std::vector<std::string> devices, const std::filesystem::path& pack_path) {
  const std::optional<Pack> pack =
      pack_path.empty() ? std::nullopt : std::optional(parse_pack(read_file(pack_path)));
  Diagnosis diagnosis;
  std::vector<Finding>& findings = diagnosis.findings;
  const Toolchain* toolchain = nullptr;
  try {
    toolchain = &installed_toolchain();
    findings.push_back({"compiler", "ok", toolchain->version()});
  } catch (const InputError& error) {
    findings.push_back({"compiler", "absent", error.what()});
  }
  const bool named = !devices.empty();
  if (!named) {
    for (const std::string name : {"hip:all", "cuda:all", "sim:mi300x", "sim:mi355x"}) {
      try {
        for (const std::string& device : expand_device(name)) devices.push_back(device);
      } catch (const InputError& error) {
        findings.push_back({name.substr(0, name.find(':')), "absent", error.what()});
      }
    }
    std::erase_if(devices, [&](const std::string& name) {
      try {
        find_devices({&name, 1}, 1);
        return false;
      } catch (const InputError& error) {
        findings.push_back({name, "absent", error.what()});
        return true;
      }
    });
  }
  for (const std::string& name : devices) {
    findings.push_back(self_test(name, named, toolchain, pack, diagnosis));
    findings.push_back(invariance_test(name, toolchain, pack, diagnosis));
  }
  return diagnosis;
}

}  // namespace attune
