#include "tuner/doctor/examiner.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "tuner/doctor/report_file.h"
#include "tuner/measure/crew.h"
#include "tuner/measure/progress.h"

namespace attune {
namespace {

constexpr char kPartMessage = 'p';

class Examiner final : public Crew {
 public:
  Examiner(const Examination& examination, const std::vector<std::string>& devices, double timeout_seconds)
      : Crew(devices, timeout_seconds), examination_(examination), held_(devices.size()) {}

  // Returns the parts whose process was lost.
  std::map<int, PartResult> run(std::deque<int> parts) {
    waiting_ = std::move(parts);
    progress_.emplace(examination_.activity, waiting_.size());
    work();
    progress_.reset();
    return lost_;
  }

 private:
  void serve(const std::string& device, Channel& supervisor) override {
    const Gpu gpu(device);
    while (const auto order = supervisor.receive()) {
      std::string activity;
      PartResult result;
      try {
        result = examination_.run(gpu, std::stoul(order->text), [&](const std::string& next) {
          supervisor.send(kSuspectMessage, activity = next);
        });
      } catch (const DeviceError&) {
        throw;
      } catch (const OutOfMemory&) {
        throw;
      } catch (const Error& error) {
        result = {"wrong", activity + ": " + error.what()};
      }
      result.values.insert(result.values.begin(), {result.state, without_personal(result.detail)});
      for (const std::string& value : result.values) supervisor.send(kRowMessage, value);
      supervisor.send(kDoneMessage);
    }
  }

  std::optional<Message> order_for(size_t seat) override {
    if (waiting_.empty()) return std::nullopt;
    held_[seat] = waiting_.front();
    waiting_.pop_front();
    return Message{kPartMessage, std::to_string(held_[seat])};
  }

  void on_rows(size_t seat, const std::vector<std::string>& rows) override {
    examination_.done(held_[seat], {rows.at(0), rows.at(1), {rows.begin() + 2, rows.end()}});
    progress_->advance();
  }

  void on_loss(size_t seat, const Loss& loss) override {
    const int part = held_[seat];
    const std::string cause = without_personal(loss.cause);
    lost_[part] = loss.suspect.empty() ? PartResult{"unfinished", cause}
                                       : PartResult{to_string(loss.status), loss.suspect + ": " + cause};
    examination_.done(part, lost_[part]);
    progress_->advance();
  }

  const Examination& examination_;
  std::deque<int> waiting_;
  std::vector<int> held_;  // Each seat's part.
  std::optional<Progress> progress_;
  std::map<int, PartResult> lost_;
};

}  // namespace

void run_parts(const Examination& examination, const std::string& device, int workers,
               double timeout_seconds) {
  std::deque<int> parts(examination.parts);
  std::iota(parts.begin(), parts.end(), 0);
  const std::map<int, PartResult> lost =
      Examiner(examination, std::vector(std::min<size_t>(workers, parts.size()), device), timeout_seconds)
          .run(parts);
  std::erase_if(parts, [&](int part) { return !lost.contains(part); });

  Examination again = examination;
  again.activity = "retrying";
  again.done = [&](size_t part, PartResult result) {
    // A busy device can cause a timeout, but a sound kernel on a sound device never faults.
    if (const PartResult& first = lost.at(part); result.state == "ok" && first.state == "fault") {
      result.state = "flaky";
      result.detail = first.detail + "; it passed when it ran again, alone";
    }
    examination.done(part, std::move(result));
  };
  Examiner(again, {device}, timeout_seconds).run(parts);
}

}  // namespace attune
