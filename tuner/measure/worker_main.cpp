// attune-worker: runs a job file on a machine that has GPUs and no compiler.

#include <getopt.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>

#include "core/file.h"
#include "core/process/main_support.h"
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
  --timeout SECONDS   A kernel that takes longer counts as hung.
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
  if (!fs::exists(results) || fs::is_empty(results)) {
    write_file(results, measurement_header() + "\n");
    return;
  }
  const size_t unfinished_bytes = read_measurements(results, [&](Measurement row) {
    if (row.status != Status::kUncompiled) job.history.push_back(std::move(row));
  });
  fs::resize_file(results, fs::file_size(results) - unfinished_bytes);
}

int run_worker(const Arguments& arguments) {
  if (arguments.help) return std::fputs(kUsage, stdout) < 0;
  require_distinct(arguments.job, arguments.results);
  for (const fs::path& input : {arguments.job, arguments.results}) require_distinct(input, arguments.pack);
  Job job = parse_job(read_file(arguments.job));
  if (arguments.budget_seconds) job.options.budget_seconds = *arguments.budget_seconds;
  const Devices devices = find_devices(arguments.devices, usable_cores());
  require_arch(devices, job.arch);
  resume(arguments.results, job);
  History history(job, devices.kind);
  std::ofstream results(arguments.results, std::ios::app);
  const JobSummary summary = run_job(job, devices, arguments.timeout_seconds, [&](auto rows) {
    for (const Measurement& row : rows) {
      results << to_string(row) << '\n';
      history.learn(row);
    }
    if (!results.flush())
      throw Error("cannot write " + arguments.results.string() + ": " + std::strerror(errno));
  });
  if (!arguments.pack.empty()) write_file(arguments.pack, serialize(history.pack()));
  std::puts(to_string(summary).c_str());
  return summary.abandoned > 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("attune-worker",
                                [&] { return attune::run_worker(attune::parse_arguments(count, words)); });
}
