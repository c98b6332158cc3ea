#include "contest.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <deque>

#include "benchmarks/simulator/aiter_launch.h"
#include "core/file.h"
#include "core/process/main_support.h"
#include "tuner/compiler.h"
#include "tuner/search/offline.h"
#include "tuner/verify/check.h"

namespace attune {
namespace {

constexpr int kMeasuredSamples = 11;

}  // namespace

Contest::Contest(const std::string& device, std::filesystem::path aiter_checkout)
    : gpu_(device), aiter_checkout_(std::move(aiter_checkout)) {
  if (!is_amd(gpu_.info().arch)) throw InputError("AITER's kernels need an AMD device");
}

const Contest::Compiled& Contest::compiled(const Problem& problem, const Shape& shape) {
  const std::vector<Template> kinds = templates_for(problem, shape);
  const auto [place, is_new] = compiled_.try_emplace({problem, kinds});
  if (!is_new) return place->second;
  std::vector<Variant> variants;
  for (const Template kind : kinds) {
    for (const Schedule& schedule : candidate_schedules(device().arch, problem, kind))
      variants.push_back({device().arch, problem, schedule});
  }
  std::map<size_t, Compilation> in_order;
  compile_all(variants, usable_cores(), [&](size_t index, Compilation compilation) {
    if (compilation.kernel) in_order[index] = std::move(compilation);
    return true;
  });
  for (const auto& [index, compilation] : in_order) {
    place->second.kernels.push_back(*compilation.kernel);
    place->second.resources.push_back(compilation.resources);
  }
  return place->second;
}

Timing Contest::time(const std::function<double()>& sample_us) const {
  Trial trial;
  for (int count = device().simulated ? 1 : kMeasuredSamples; count > 0; --count)
    trial.samples_us.push_back(sample_us());
  Timing timing{.time_us = trial.median_us()};
  if (!device().simulated) return timing;

  const auto profile = nlohmann::json::parse(gpu_.last_profile());
  const auto number = [&](const char* key) { return profile.at(key).get<double>(); };
  // A split call ends with the combine kernel, whose clock is not attention's.
  timing.cycles = number("matrix_cycles") > 0 ? timing.time_us * number("clock_mhz") : NAN;
  timing.peak_flops_per_cycle = number("peak_16_bit_flops_per_cycle");
  timing.peak_bytes_per_us = number("hbm_terabytes_per_second") * 1e6;
  timing.vector_instructions_per_matrix_cycle = number("vector_instructions") / number("matrix_cycles");
  timing.lds_bytes_per_matrix_cycle = profile.at("bytes").at("lds").get<double>() / number("matrix_cycles");
  timing.bank_conflict_share = number("bank_conflict_cycles") / number("lds_cycles");
  return timing;
}

Timing Contest::attune(const Problem& problem, const Shape& shape) {
  const Compiled& all = compiled(problem, shape);
  Job job{.kernels = all.kernels, .tasks = {{problem, shape, 1, {}, static_cast<int>(all.kernels.size())}}};
  std::deque<LoadedKernel> loaded;
  for (const Kernel& kernel : all.kernels) {
    job.tasks[0].kernels.push_back(loaded.size());
    loaded.emplace_back(gpu_.device(), kernel);
  }
  Bench bench(gpu_, problem, shape, source_of(device()));
  const auto sample = [&](Candidate candidate) {
    return bench.sample_us(loaded[candidate.kernel], candidate.splits);
  };
  const auto index_of = [&](const std::string& schedule) {
    return static_cast<int>(std::ranges::find(all.kernels, schedule, &Kernel::schedule) -
                            all.kernels.begin());
  };
  const Run run{.arch = to_string(device().arch),
                .compute_units = device().compute_units,
                .source = source_of(device())};
  Campaign campaign(job, run, /*compilers=*/0);
  const auto time_us = [&](const Task&, const Kernel& kernel, int splits) {
    return sample({index_of(kernel.schedule), splits});
  };
  const Measurement winner = run_offline(campaign, {run, time_us}).back();
  const Candidate best{index_of(winner.schedule), winner.splits};

  Timing timing = time([&] { return sample(best); });
  timing.winner = fmt::format("{}, {}", all.kernels[best.kernel].schedule, describe_splits(best.splits));
  timing.vector_registers = all.resources[best.kernel].vector_registers;
  const Accuracy accuracy = check_sampled(gpu_, loaded[best.kernel], shape, best.splits);
  if (!accuracy.passed()) throw Error(timing.winner + " is wrong: " + accuracy.failure);
  return timing;
}

Timing Contest::aiter(const Problem& problem, const Shape& shape) {
  namespace harness = sim::harness;
  const auto describe = [&](const Call& call) {
    return harness::aiter_launch(
        aiter_checkout_, to_string(device().arch),
        problem.paged() ? harness::AiterKernel::decode_bf16 : harness::AiterKernel::forward_bf16,
        {shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv,
         problem.causal && !problem.paged()},
        {address_of(call.q.data), address_of(call.kv.k.data), address_of(call.kv.v.data),
         address_of(call.o.data), address_of(call.kv.page_ids), address_of(call.kv.sequences.seq_lens)});
  };
  const Device& driver = gpu_.device();
  const DriverCall<void**, const void*> load(driver, "hipModuleLoadData", "");
  const DriverCall<void*> unload(driver, "hipModuleUnload", "");
  const DriverCall<void**, void*, const char*> find(driver, "hipModuleGetFunction", "");
  const DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                   void**>
      launch(driver, "hipModuleLaunchKernel", "");

  const std::string code = read_file(describe({}).code_object);
  void *module = nullptr, *function = nullptr;
  load(&module, code.data());
  const DriverObject owner(module, {&unload});
  find(&function, module, describe({}).entry.c_str());

  Bench bench(gpu_, problem, shape, source_of(device()));
  return time([&] {
    return bench.sample_us({function, 1}, [&](const Call& call) {
      const harness::AiterLaunch what = describe(call);
      std::vector<char> bytes = what.arguments.bytes();
      size_t size = bytes.size();
      const auto tag = [](uintptr_t value) { return reinterpret_cast<void*>(value); };
      std::array<void*, 5> extra = {tag(1), bytes.data(), tag(2), &size, tag(3)};
      launch(function, what.grid[0], what.grid[1], what.grid[2], what.threads, 1, 1, 0, call.stream, nullptr,
             extra.data());
    });
  });
}

}  // namespace attune
