#include "tuner/measure/supervisor.h"

#include <algorithm>
#include <cstdlib>

#include "core/temporary_folder.h"
#include "core/text/row_text.h"
#include "runtime/device.h"
#include "tuner/measure/measurer.h"
#include "tuner/measure/progress.h"

namespace attune {
namespace {

constexpr double kGpuTimeoutSeconds = 60;
constexpr double kSimulatorTimeoutSeconds = 300;
constexpr size_t kPercent = 100;

// A compiler has a seat as a device does. It answers a kernel's index with the kernel's news, or with an
// empty row and the reason for its failure.
constexpr const char* kCompilerSeat = "";
constexpr char kCompileMessage = 'c';

std::vector<std::string> seats_for(const Devices& devices, const Compilers& compilers) {
  std::vector<std::string> seats = devices.names;
  seats.resize(seats.size() + compilers.count, kCompilerSeat);
  return seats;
}

class Supervisor final : public Crew {
 public:
  Supervisor(const Job& job, const Devices& devices, double timeout_seconds, const Store& store,
             const Compilers& compilers, std::filesystem::path scratch)
      : Crew(seats_for(devices, compilers), timeout_seconds),
        device_(devices.kind),
        store_(store),
        compilers_(compilers),
        scratch_(std::move(scratch)),
        campaign_(job, devices.kind, compilers.count),
        orders_(devices.names.size()),
        compiling_(compilers.count) {
    device_.compiler = job.compiler;
  }

  JobSummary run() {
    work();
    progress_.advance_to(kPercent);
    return campaign_.summary();
  }

 private:
  const Job& job() const { return campaign_.job(); }
  bool is_device(size_t seat) const { return seat < orders_.size(); }

  void serve(const std::string& device, Channel& supervisor) override {
    if (device != kCompilerSeat) return run_measurer(job(), device, supervisor);
    setenv("TMPDIR", scratch_.c_str(), /*replace=*/1);
    while (const auto message = supervisor.receive()) {
      if (message->kind != kCompileMessage) continue;
      const int index = std::stoi(message->text);
      const Built built = compilers_.build(job().kernels[index]);
      supervisor.send(kRowMessage, built.kernel ? kernel_news(index, *built.kernel) : "");
      supervisor.send(kRowMessage, built.failure);
      supervisor.send(kDoneMessage);
    }
  }

  std::optional<Message> order_for(size_t seat) override {
    if (!is_device(seat)) {
      const std::optional<int> kernel = campaign_.next_to_compile();
      if (!kernel) return std::nullopt;
      return Message{kCompileMessage, std::to_string(compiling_[seat - orders_.size()] = *kernel)};
    }
    const double seconds = clock_.seconds();
    const std::optional<Order> order = campaign_.next_order(seconds);
    for (int task : campaign_.take_abandoned())
      note_no_winner(task, "none of its kernels compiled and passed its check");
    const double budget_seconds = job().options.budget_seconds;
    const double spent = job().options.exhaustive || budget_seconds == 0 ? 0 : seconds / budget_seconds;
    progress_.advance_to(
        std::min(static_cast<size_t>(std::max(campaign_.share_done(), spent) * kPercent), kPercent - 1));
    if (!order) return std::nullopt;
    return Message{kOrderMessage, to_string(orders_[seat] = *order)};
  }

  void on_rows(size_t seat, const std::vector<std::string>& texts) override {
    if (!is_device(seat)) return on_compiled(compiling_[seat - orders_.size()], texts.at(0), texts.at(1));
    std::vector<Measurement> rows;
    rows.reserve(texts.size());
    for (const std::string& text : texts) rows.push_back(parse_measurement(text));
    record(orders_[seat], std::move(rows));
  }

  void on_compiled(int index, const std::string& news, const std::string& failure) {
    if (!news.empty()) {
      tell_all(news);
      return campaign_.on_built(index, parse_kernel_news(news).second);
    }
    const Measurement row = uncompiled_row(device_, job().kernels[index], failure);
    store_({&row, 1}, job());
    campaign_.on_built(index, std::nullopt);
  }

  void on_loss(size_t seat, const Loss& loss) override {
    if (!is_device(seat)) throw Error("cannot compile: " + loss.cause);
    const Order& order = orders_[seat];
    if (loss.suspect.empty()) {
      if (campaign_.give_up(order)) return note_no_winner(order.task, loss.cause);
      return progress_.note("could not check " + job().kernels[order.candidates.front().kernel].schedule +
                            ": " + loss.cause);
    }
    Measurement row = parse_measurement(loss.suspect);
    // A frozen container or a busy device can cause one timeout, so a kernel has hung only at its second.
    if (loss.status == Status::kHang && timed_out_.insert(row.code_digest).second) {
      progress_.note("trying again: " + row.schedule + ": " + loss.cause);
      return record(order, {});
    }
    row.status = loss.status;
    row.detail = loss.cause + (loss.status == Status::kHang ? ", twice" : "");
    record(order, {row});
  }

  void note_no_winner(int index, const std::string& cause) {
    const Task& task = job().tasks[index];
    progress_.note("no winner for " + to_string(task.problem) + " " + summary(task.shape) + ": " + cause);
  }

  void record(const Order& order, std::vector<Measurement> answer) {
    const std::vector<Measurement> rows = campaign_.on_rows(order, std::move(answer), clock_.seconds());
    if (!rows.empty()) store_(rows, job());
    for (const Measurement& row : rows) {
      if (is_failure(row.status))
        progress_.note(to_string(row.status) + ": " + row.schedule + ": " + row.detail);
    }
  }

  Run device_;
  const Store& store_;
  const Compilers& compilers_;
  std::filesystem::path scratch_;
  Campaign campaign_;
  std::vector<Order> orders_;   // Each device's last.
  std::vector<int> compiling_;  // Each compiler's last kernel.
  Stopwatch clock_;
  Progress progress_{"tuning", kPercent};
  std::set<std::string> timed_out_;  // The digests of code that has done so once.
};

}  // namespace

std::vector<std::string> expand_device(const std::string& name) {
  if (name != "hip:all" && name != "cuda:all") return {name};
  const std::string driver = name.substr(0, name.find(':'));
  std::vector<std::string> names(std::stoi(in_child([&] { return std::to_string(device_count(driver)); })));
  if (names.empty()) throw InputError("the " + driver + " driver finds no GPU");
  for (size_t ordinal = 0; ordinal < names.size(); ++ordinal)
    names[ordinal] = driver + ":" + std::to_string(ordinal);
  return names;
}

Devices find_devices(std::span<const std::string> names, int simulators) {
  Devices devices;
  for (const std::string& name : names)
    std::ranges::copy(expand_device(name), std::back_inserter(devices.names));
  if (devices.names.empty()) throw InputError("no device was named");
  devices.kind = probe_device(devices.names.front());
  for (size_t index = 1; index < devices.names.size(); ++index) {
    const std::string& name = devices.names[index];
    const Run other = probe_device(name);
    if (other.model != devices.kind.model || other.compute_units != devices.kind.compute_units) {
      throw InputError(name + " is unlike " + devices.names.front() +
                       "; tune each kind of device on its own");
    }
    if (std::ranges::count(devices.names, name) > 1) throw InputError("device " + name + " is named twice");
  }
  if (devices.names.front().starts_with("sim:")) devices.names.resize(simulators, devices.names.front());
  return devices;
}

std::string to_string(const JobSummary& summary) {
  return "shapes tuned: " + std::to_string(summary.tuned) +
         ", already tuned: " + std::to_string(summary.already_tuned) +
         ", cut short: " + std::to_string(summary.cut_short.size()) +
         ", without a winner: " + std::to_string(summary.abandoned) +
         "; kernels that failed: " + std::to_string(summary.failed_kernels);
}

void require_arch(const Devices& devices, Arch arch) {
  if (devices.kind.arch == to_string(arch)) return;
  throw InputError("the kernels are for " + to_string(arch) + ", and " + devices.names.front() + " is " +
                   devices.kind.arch);
}

JobSummary run_job(const Job& job, const Devices& devices, double timeout_seconds, const Store& store,
                   const Compilers& compilers) {
  require_arch(devices, job.arch);
  if (timeout_seconds == 0) {
    timeout_seconds =
        devices.kind.source == Source::kMeasured ? kGpuTimeoutSeconds : kSimulatorTimeoutSeconds;
  }
  // A compiler that is killed cannot remove its own files.
  std::optional<TemporaryFolder> scratch;
  if (compilers.count > 0) scratch.emplace();
  return Supervisor(job, devices, timeout_seconds, store, compilers, scratch ? scratch->path() : "").run();
}

}  // namespace attune
