#include "tuner/measure/supervisor.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <list>
#include <sstream>
#include <utility>

#include "core/text/row_text.h"
#include "runtime/device.h"
#include "tuner/measure/measurer.h"
#include "tuner/measure/progress.h"

namespace attune {
namespace {

constexpr double kGpuTimeoutSeconds = 60;
constexpr double kSimulatorTimeoutSeconds = 300;
// While no kernel runs: a driver can be slow to start, and the host to make a large shape's inputs.
constexpr double kHostTimeoutSeconds = 600;
constexpr int kPollMilliseconds = 100;
// Held back, since even a task with no time left must time its baseline and check its winner.
constexpr double kReserveShareOfBudget = 0.25;
constexpr double kChecksShareOfBudget = 0.4;
// The rest of a task's time is for checking its winner at full size.
constexpr double kSearchShareOfTask = 0.8;

// One device, and what its process is doing.
struct Seat {
  std::string device;
  std::optional<Child> child;
  size_t rows_told = 0;
  std::optional<int> item;  // A kernel being checked, or a task being tuned.
  std::vector<Measurement> rows;
  std::optional<Measurement> suspect;
  Stopwatch silence;
};

bool is_crash(int signal) {
  return signal == SIGABRT || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE;
}

class Supervisor {
 public:
  using Store = std::function<void(std::span<const Measurement>)>;

  Supervisor(const Job& job, const Devices& devices, double timeout_seconds, const Store& store)
      : job_(job), store_(store), timeout_seconds_(timeout_seconds), history_(job, devices.kind) {
    for (const std::string& device : devices.names) seats_.emplace_back().device = device;
    for (int task = 0; task < std::ssize(job.tasks); ++task) {
      if (job.options.retune || !history_.finished(job.tasks[task])) tasks_.push_back(task);
    }
    summary_.already_tuned = job.tasks.size() - tasks_.size();
  }

  JobSummary run() {
    work_through(kCheckMessage, "checking", unsettled_kernels());
    work_through(kTuneMessage, "tuning", tasks_);
    return summary_;
  }

 private:
  // Each task's best kernel comes before any task's second best.
  std::deque<int> unsettled_kernels() const {
    std::deque<int> kernels;
    std::set<int> seen;
    for (size_t rank = 0; rank < job_.kernels.size(); ++rank) {
      for (int task : tasks_) {
        const std::vector<int>& own = job_.tasks[task].kernels;
        if (rank < own.size() && !history_.settled(own[rank]) && seen.insert(own[rank]).second) {
          kernels.push_back(own[rank]);
        }
      }
    }
    return kernels;
  }

  bool worth_checking(int kernel) const {
    if (job_.options.exhaustive || clock_.seconds() < kChecksShareOfBudget * job_.options.budget_seconds) {
      return true;
    }
    return std::ranges::any_of(tasks_, [&](int index) {
      const Task& task = job_.tasks[index];
      const auto found = std::ranges::find(task.kernels, kernel);
      if (found == task.kernels.end()) return false;
      return found - task.kernels.begin() < task.essential ||
             std::ranges::none_of(task.kernels, [&](int other) { return history_.passed(other); });
    });
  }

  // Half of the time that is left is shared evenly among the waiting tasks, and half by weight.
  double seconds_for(int task) const {
    double weights = job_.tasks[task].weight;
    for (int waiting : queue_) weights += job_.tasks[waiting].weight;
    const double share = (1.0 / (queue_.size() + 1) + job_.tasks[task].weight / weights) / 2;
    const double left =
        std::max(0.0, (1 - kReserveShareOfBudget) * job_.options.budget_seconds - clock_.seconds());
    return kSearchShareOfTask * left * std::min(1.0, share * seats_.size());
  }

  void work_through(char command, const char* activity, std::deque<int> items) {
    command_ = command;
    queue_ = std::move(items);
    progress_.emplace(activity, queue_.size());
    while (true) {
      std::vector<pollfd> descriptors;
      std::vector<Seat*> busy;
      for (Seat& seat : seats_) {
        while (!seat.item && !queue_.empty()) assign(seat);
        if (!seat.item) continue;
        descriptors.push_back({seat.child->channel().descriptor(), POLLIN, 0});
        busy.push_back(&seat);
      }
      if (busy.empty()) break;
      poll(descriptors.data(), descriptors.size(), kPollMilliseconds);
      for (size_t index = 0; index < busy.size(); ++index) {
        Seat& seat = *busy[index];
        if (descriptors[index].revents != 0) {
          listen(seat);
        } else if (seat.child->is_paused()) {
          seat.silence = {};
        } else if (const double limit = seat.suspect ? timeout_seconds_ : kHostTimeoutSeconds;
                   seat.silence.seconds() > limit) {
          time_out(seat, limit);
        }
      }
    }
    progress_.reset();
  }

  void assign(Seat& seat) {
    const int item = queue_.front();
    queue_.pop_front();
    if (command_ == kCheckMessage && !worth_checking(item)) return;
    if (!seat.child) {
      seat.child.emplace([&](Channel& parent) { run_measurer(job_, history_, seat.device, parent); });
      seat.rows_told = learned_.size();
    }
    const Channel& channel = seat.child->channel();
    while (seat.rows_told < learned_.size()) channel.send(kRowMessage, learned_[seat.rows_told++]);
    const double seconds = command_ == kTuneMessage ? seconds_for(item) : 0;
    channel.send(command_, std::to_string(item) + " " + std::to_string(seconds));
    seat.item = item;
    seat.silence = {};
  }

  void listen(Seat& seat) {
    const auto message = seat.child->channel().receive();
    seat.silence = {};
    if (!message) {
      const int signal = seat.child->stop().signal;
      // Something else, such as the kernel's out-of-memory killer, may have ended it.
      if (!is_crash(signal)) seat.suspect.reset();
      lose(seat, Status::kFault,
           std::string("the measuring process died: ") + (signal != 0 ? strsignal(signal) : "it exited"));
    } else if (message->kind == kRowMessage) {
      seat.rows.push_back(parse_measurement(message->text));
    } else if (message->kind == kSuspectMessage) {
      seat.suspect = message->text.empty() ? std::nullopt : std::optional(parse_measurement(message->text));
    } else if (message->kind == kDoneMessage) {
      finish(seat);
    } else {
      if (message->kind != kDeviceErrorMessage) seat.suspect.reset();
      lose(seat, Status::kFault, message->text);
    }
  }

  // A frozen container or a busy device can cause one timeout, so a kernel has hung only at its second.
  void time_out(Seat& seat, double limit_seconds) {
    std::ostringstream cause;
    cause << "no answer within " << limit_seconds << " s";
    if (!seat.suspect) return lose(seat, Status::kHang, cause.str());
    if (!timed_out_.insert(seat.suspect->code_digest).second)
      return lose(seat, Status::kHang, cause.str() + ", twice");
    progress_->note("trying again: " + seat.suspect->schedule + ": " + cause.str());
    seat.child.reset();
    seat.rows.clear();
    seat.suspect.reset();
    queue_.push_front(*std::exchange(seat.item, std::nullopt));
  }

  // The seat's process is of no more use.
  void lose(Seat& seat, Status status, const std::string& cause) {
    seat.child.reset();
    seat.rows.clear();
    if (auto row = std::exchange(seat.suspect, std::nullopt)) {
      row->status = status;
      row->detail = cause;
      seat.rows.push_back(*row);
    } else if (command_ == kTuneMessage) {
      const Task& task = job_.tasks[*seat.item];
      progress_->note("no winner for " + to_string(task.problem) + " " + summary(task.shape) + ": " + cause);
      ++summary_.abandoned;
    } else {
      progress_->note("could not check " + job_.kernels[*seat.item].schedule + ": " + cause);
    }
    finish(seat);
  }

  void finish(Seat& seat) {
    const int item = *std::exchange(seat.item, std::nullopt);
    const std::vector<Measurement> rows = std::exchange(seat.rows, {});
    if (!rows.empty()) store_(rows);
    bool search_again = false;
    for (const Measurement& row : rows) {
      if (row.status == Status::kTimed) continue;
      history_.learn(row);
      learned_.push_back(to_string(row));
      if (row.status == Status::kVerified) ++summary_.tuned;
      if (!is_failure(row.status)) continue;
      progress_->note(to_string(row.status) + ": " + row.schedule + ": " + row.detail);
      ++summary_.failed_kernels;
      search_again = command_ == kTuneMessage;
    }
    if (search_again) {
      queue_.push_front(item);
    } else {
      progress_->advance();
    }
  }

  const Job& job_;
  const Store& store_;
  double timeout_seconds_;
  History history_;
  Stopwatch clock_;
  std::list<Seat> seats_;
  std::deque<int> tasks_;
  std::vector<std::string> learned_;  // Rows that the processes must hear of.
  std::set<std::string> timed_out_;   // The digests of code that has done so once.
  JobSummary summary_;

  char command_ = kCheckMessage;
  std::deque<int> queue_;
  std::optional<Progress> progress_;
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
         ", without a winner: " + std::to_string(summary.abandoned) +
         "; kernels that failed: " + std::to_string(summary.failed_kernels);
}

void require_arch(const Devices& devices, Arch arch) {
  if (devices.kind.arch == to_string(arch)) return;
  throw InputError("the kernels are for " + to_string(arch) + ", and " + devices.names.front() + " is " +
                   devices.kind.arch);
}

JobSummary run_job(const Job& job, const Devices& devices, double timeout_seconds,
                   const std::function<void(std::span<const Measurement>)>& store) {
  require_arch(devices, job.arch);
  if (timeout_seconds == 0) {
    timeout_seconds =
        devices.kind.source == Source::kMeasured ? kGpuTimeoutSeconds : kSimulatorTimeoutSeconds;
  }
  return Supervisor(job, devices, timeout_seconds, store).run();
}

}  // namespace attune
