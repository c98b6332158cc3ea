#include "tuner/search/job.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/pack_container.h"
#include "core/text/row_text.h"

namespace attune {
namespace {

constexpr ContainerFormat kFormat{"ATTUNEJB", 3, "job file"};

void write_amount(ContainerWriter& writer, double amount) {
  std::array<char, 32> digits;
  writer.text({digits.data(), std::to_chars(digits.begin(), digits.end(), amount).ptr});
}

double read_amount(ContainerReader& reader, const char* name) {
  const auto amount = parse_value<double>(reader.text(), name);
  if (!std::isfinite(amount) || amount < 0) throw InputError(std::string(name) + " is out of range");
  return amount;
}

}  // namespace

void Task::remove_kernels(const std::function<bool(int)>& is_unwanted) {
  ranked -= static_cast<int>(std::count_if(kernels.begin(), kernels.begin() + ranked, is_unwanted));
  std::erase_if(kernels, is_unwanted);
}

bool has_code(const Kernel& kernel) {
  return std::ranges::none_of(kernel.entries,
                              [](const auto& entry) { return entry.second.code.bytes().empty(); });
}

std::string serialize(const Job& job) {
  ContainerWriter writer(kFormat);
  writer.text(to_string(job.arch));
  writer.text(job.compiler);
  write_amount(writer, job.options.budget_seconds);
  writer.number(job.options.retune);
  writer.number(job.options.exhaustive);
  writer.kernels(job.kernels);
  writer.number(job.tasks.size());
  for (const Task& task : job.tasks) {
    writer.text(to_string(task.problem));
    writer.text(to_string(task.shape));
    write_amount(writer, task.weight);
    writer.number(task.ranked);
    writer.number(task.contract_default.value_or(-1) + 1);
    writer.number(task.kernels.size());
    for (int kernel : task.kernels) writer.number(kernel);
  }
  writer.number(job.history.size());
  for (const Measurement& row : job.history) writer.text(to_string(row));
  return writer.finish();
}

Job parse_job(std::string_view bytes) {
  ContainerReader reader(kFormat, bytes);
  Job job{.arch = parse_value<Arch>(reader.text(), "the job's architecture"),
          .compiler = std::string(reader.text()),
          .options = {.budget_seconds = read_amount(reader, "the job's budget"),
                      .retune = reader.number(0, 1) == 1,
                      .exhaustive = reader.number(0, 1) == 1},
          .kernels = reader.kernels()};
  for (int left = reader.number(); left > 0; --left) {
    Task task{.problem = parse_problem(reader.text()),
              .shape = parse_shape(reader.text()),
              .weight = read_amount(reader, "a task's weight"),
              .ranked = reader.number()};
    if (const int successor = reader.number(0, static_cast<int>(job.kernels.size())); successor > 0) {
      task.contract_default = successor - 1;
      if (job.kernels[successor - 1].problem != task.problem) {
        throw InputError("the job file gives a task the default kernel of another problem");
      }
    }
    for (int kernels = reader.number(); kernels > 0; --kernels) {
      task.kernels.push_back(reader.number(0, static_cast<int>(job.kernels.size()) - 1));
      if (job.kernels[task.kernels.back()].problem != task.problem) {
        throw InputError("the job file gives a task a kernel for another problem");
      }
    }
    // Earlier formats hold only ranked kernels.
    if (reader.version() < 3 || task.ranked > std::ssize(task.kernels))
      task.ranked = static_cast<int>(task.kernels.size());
    if (task.shape.batch == 0 || task.shape.seqlen_q == 0 || task.weight == 0) {
      throw InputError("the job file has a task with nothing to compute");
    }
    job.tasks.push_back(std::move(task));
  }
  for (int left = reader.number(); left > 0; --left) job.history.push_back(parse_measurement(reader.text()));
  reader.finish();
  return job;
}

}  // namespace attune
