// attune-worker: runs a job file on a machine that has GPUs and no compiler.

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include "core/file.h"
#include "core/process/main_support.h"
#include "core/text/row_file.h"
#include "core/text/row_text.h"
#include "core/text/unicode.h"
#include "tuner/measure/supervisor.h"
#include "tuner/search/history.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage = R"(Tunes the shapes of a job file, which `attune tune --emit-job` writes.

Usage: attune-worker --job FILE --device DEV --results FILE [options]

  --job FILE          The job.
  --device DEV        hip:N, cuda:N, hip:all, cuda:all, sim:mi300x or sim:mi355x. May be repeated.
  --results FILE      Rows for `attune db import` are appended here. A rerun goes on from them.
  --pack FILE         Also writes the winners as a pack, from the job's own code.
  --budget SECONDS    Replaces the job's budget.
  --timeout SECONDS   A kernel that twice takes longer counts as hung.
)";

struct Arguments {
  fs::path job, results, pack;
  std::vector<std::string> devices;
  std::optional<unsigned> budget_seconds;
  unsigned timeout_seconds = 0;
  bool help = false;
};

Arguments parse_arguments(int count, char** words) {
  constexpr std::array<option, 8> kOptions = {{{"job", required_argument, nullptr, 'j'},
                                               {"device", required_argument, nullptr, 'd'},
                                               {"results", required_argument, nullptr, 'r'},
                                               {"pack", required_argument, nullptr, 'p'},
                                               {"budget", required_argument, nullptr, 'b'},
                                               {"timeout", required_argument, nullptr, 't'},
                                               {"help", no_argument, nullptr, 'h'},
                                               {}}};
  Arguments arguments;
  for (int letter; (letter = getopt_long(count, words, ":h", kOptions.data(), nullptr)) != -1;) {
    switch (letter) {
      case 'j': arguments.job = optarg; break;
      case 'd': arguments.devices.emplace_back(optarg); break;
      case 'r': arguments.results = optarg; break;
      case 'p': arguments.pack = optarg; break;
      case 'b': arguments.budget_seconds = parse_value<unsigned>(optarg, "--budget"); break;
      case 't': arguments.timeout_seconds = parse_value<unsigned>(optarg, "--timeout"); break;
      case 'h': return {.help = true};
      case ':': throw InputError(std::string(words[optind - 1]) + " needs a value");
      default: throw InputError(std::string("unknown option ") + words[optind - 1] + "; see --help");
    }
  }
  if (optind < count) throw InputError(std::string("unexpected argument ") + words[optind] + "; see --help");
  if (arguments.job.empty() || arguments.devices.empty() || arguments.results.empty()) {
    throw InputError("--job, --device and --results are required; see --help");
  }
  return arguments;
}

// Adds an earlier attempt's rows to the job's history, and leaves the file ready to be appended to.
void resume(const fs::path& results, Job& job) {
  std::string text = measurement_header() + '\n';
  if (fs::exists(results) && !fs::is_empty(results)) {
    const RowFile file = read_measurements(results, [&](Measurement row) {
      text.append(to_string(row)) += '\n';
      if (row.status != Status::kUncompiled) job.history.push_back(std::move(row));
    });
    for (const std::string& warning : file.warnings)
      std::fprintf(stderr, "attune-worker: note: %s\n", printable(warning).c_str());
    if (file.appendable) return;
  }
  write_file(results, text);
}

int run_worker(const Arguments& arguments) {
  if (arguments.help) return std::fputs(kUsage, stdout) < 0;
  require_harmless(arguments.results, {arguments.job});
  require_harmless(arguments.pack, {arguments.job, arguments.results});
  if (summary_stream(arguments.results) == stderr && summary_stream(arguments.pack) == stderr)
    throw InputError("only one of --results and --pack can be standard output");
  Job job = parse_job(read_file(arguments.job));
  if (arguments.budget_seconds) job.options.budget_seconds = *arguments.budget_seconds;
  const Devices devices = find_devices(arguments.devices, usable_cores());
  require_arch(devices, job.arch);
  if (!is_stream(arguments.results)) resume(arguments.results, job);
  const GrowingFile results(arguments.results);
  if (is_stream(arguments.results)) results.append(measurement_header() + '\n');
  History history(job, devices.kind);
  const JobSummary summary = run_job(job, devices, arguments.timeout_seconds, [&](auto rows, const Job&) {
    std::string text;
    for (const Measurement& row : rows) {
      text.append(to_string(row)) += '\n';
      history.learn(row);
    }
    results.append(text);
  });
  if (!arguments.pack.empty()) write_file(arguments.pack, serialize(history.pack()));
  std::FILE* to = summary_stream(arguments.pack) == stderr ? stderr : summary_stream(arguments.results);
  for (int index : summary.cut_short) {
    const Task& task = job.tasks[index];
    std::fprintf(to, "cut short: %s %s\n", to_string(task.problem).c_str(),
                 attune::summary(task.shape).c_str());
  }
  if (!summary.cut_short.empty()) {
    std::fputs(
        std::ranges::all_of(job.kernels, has_code)
            ? "A rerun goes on with those.\n"
            : "The job holds only a part of the schedules. Emit it with a larger --budget to search all.\n",
        to);
  }
  std::fprintf(to, "%s\n", to_string(summary).c_str());
  return summary.abandoned > 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("attune-worker",
                                [&] { return attune::run_worker(attune::parse_arguments(count, words)); });
}
