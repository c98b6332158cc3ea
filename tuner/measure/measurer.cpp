#include "tuner/measure/measurer.h"

#include <algorithm>
#include <map>

#include "core/pack.h"
#include "core/text/row_text.h"
#include "tuner/measure/bench.h"
#include "tuner/measure/conditions.h"
#include "tuner/measure/stopwatch.h"
#include "tuner/measure/timing_model.h"
#include "tuner/verify/check.h"
#include "tuner/verify/invariance.h"

namespace attune {
namespace {

Run new_run(const Device& device, const std::string& compiler) {
  const DeviceInfo& info = device.info();
  const std::string driver =
      info.simulated ? "attune simulator, " + TimingModel(device).description() : info.driver;
  return {new_run_id(), to_string(info.arch), info.compute_units, info.model, driver,
          compiler,     source_of(info)};
}

class Measurer {
 public:
  Measurer(Job job, const std::string& device, Channel& supervisor)
      : job_(std::move(job)),
        supervisor_(supervisor),
        gpu_(device),
        run_(new_run(gpu_.device(), job_.compiler)),
        read_conditions_(watch_conditions(gpu_.device())) {}

  void serve() {
    while (const auto message = supervisor_.receive()) {
      if (message->kind == kNewsMessage) {
        auto [index, kernel] = parse_kernel_news(message->text);
        job_.kernels[index] = std::move(kernel);
        continue;
      }
      const Order order = parse_order(message->text);
      const std::vector<Measurement> rows = order.kind == Order::Kind::kCheck    ? std::vector{check(order)}
                                            : order.kind == Order::Kind::kVerify ? std::vector{verify(order)}
                                                                                 : time(order);
      for (const Measurement& row : rows) supervisor_.send(kRowMessage, to_string(row));
      supervisor_.send(kDoneMessage);
    }
  }

 private:
  const LoadedKernel& loaded(int kernel) {
    return loaded_.try_emplace(kernel, gpu_.device(), job_.kernels[kernel]).first->second;
  }

  // If `work` throws, hangs or kills the process, the supervisor records that against `row`.
  auto as_suspect(const Measurement& row, const auto& work) {
    supervisor_.send(kSuspectMessage, to_string(row));
    auto result = work();
    supervisor_.send(kSuspectMessage);
    return result;
  }

  Measurement check(const Order& order) {
    const int kernel = order.candidates.front().kernel;
    Measurement row = row_for(run_, job_.kernels[kernel]);
    try {
      loaded(kernel);
    } catch (const Error& error) {
      row.status = Status::kUncompiled;
      row.detail = error.what();
      return row;
    }
    const Accuracy accuracy = as_suspect(row, [&] { return check_edges(gpu_, loaded(kernel)); });
    row.status = accuracy.passed() ? Status::kChecked : Status::kWrong;
    row.error = accuracy.whole;
    row.detail = accuracy.failure;
    const std::optional<int> standard = job_.tasks[order.task].contract_default;
    if (const auto difference =
            accuracy.passed() && standard ? difference_from(*standard, kernel) : std::nullopt) {
      row.status = Status::kDiffers;
      row.detail = *difference;
    }
    return row;
  }

  std::optional<std::string> difference_from(int index, int kernel) {
    const Kernel& standard = job_.kernels[index];
    if (!standards_.contains(index))
      standards_.emplace(index, as_suspect(row_for(run_, standard),
                                           [&] { return standard_for_candidates(gpu_, standard); }));
    const auto difference = as_suspect(row_for(run_, job_.kernels[kernel]), [&] {
      return candidate_difference(gpu_, standards_.at(index), job_.kernels[kernel]);
    });
    if (!difference) return std::nullopt;
    return "its bits are not those of " + standard.contract + " on " + *difference;
  }

  std::vector<Measurement> time(const Order& order) {
    const Task& task = job_.tasks[order.task];
    const Stopwatch stopwatch;
    Bench bench(gpu_, task.problem, task.shape, run_.source);
    const auto time_us = [&](Candidate candidate) {
      const LoadedKernel& kernel = loaded(candidate.kernel);
      return as_suspect(row_for(job_, run_, order.task, candidate),
                        [&] { return bench.sample_us(kernel, candidate.splits); });
    };
    std::vector<Measurement> rows =
        time_order(job_, order, run_,
                   {time_us, [&] { return stopwatch.seconds() < order.seconds; }, gpu_.info().simulated});
    const Conditions conditions = read_conditions_();
    for (Measurement& row : rows) {
      TimingNote note = timing_note(row);
      static_cast<Conditions&>(note) = conditions;
      row.detail = to_string(note);
    }
    return rows;
  }

  Measurement verify(const Order& order) {
    const Candidate winner = order.candidates.front();
    Measurement row = row_for(job_, run_, order.task, winner);
    const Accuracy accuracy =
        check_sampled(gpu_, loaded(winner.kernel), job_.tasks[order.task].shape, winner.splits,
                      [&] { supervisor_.send(kSuspectMessage, to_string(row)); });
    supervisor_.send(kSuspectMessage);
    row.status = accuracy.passed() ? Status::kChecked : Status::kWrong;
    row.error = accuracy.whole;
    row.detail = accuracy.failure;
    return row;
  }

  Job job_;
  Channel& supervisor_;
  Gpu gpu_;
  Run run_;
  std::function<Conditions()> read_conditions_;
  std::map<int, LoadedKernel> loaded_;
  std::map<int, Standard> standards_;
};

}  // namespace

std::string kernel_news(int index, const Kernel& kernel) {
  return std::to_string(index) + " " + serialize(Pack{.kernels = {kernel}});
}

std::pair<int, Kernel> parse_kernel_news(const std::string& text) {
  return {std::stoi(text), parse_pack(std::string_view(text).substr(text.find(' ') + 1)).kernels.at(0)};
}

Run probe_device(const std::string& name) {
  const auto describe = [&] { return to_string(Measurement{.run = new_run(*open_device(name), "")}); };
  return parse_measurement(in_child(describe)).run;
}

void run_measurer(Job job, const std::string& device, Channel& supervisor) {
  Measurer(std::move(job), device, supervisor).serve();
}

}  // namespace attune
