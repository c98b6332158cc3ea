// How much speed the search, the selection and the defaults give up against exhaustive tuning.
//
//     bench-search DEVICE EXHAUSTIVE.db CONTENDER...
//
// A contender is a pack, which selects a kernel for each of the database's shapes, or a .txt file of schedule
// names, which stands for exhaustive tuning among those alone. The database's fastest few candidates and the
// contenders' choices are timed afresh, in turns, so that none keeps the luck that made it win. Each
// contender's time is given over the least of the former.

#include <algorithm>
#include <cstdio>
#include <deque>
#include <iterator>
#include <set>
#include <sstream>

#include "../ratios.h"
#include "core/file.h"
#include "core/process/main_support.h"
#include "runtime/selection.h"
#include "stored_times.h"
#include "tuner/measure/bench.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

constexpr size_t kRetimed = 4;

struct Contender {
  std::string name;
  std::optional<Pack> pack;
  std::set<std::string> schedules;
  std::vector<double> ratios;
};

Contender read_contender(const std::string& name) {
  if (!name.ends_with(".txt")) return {name, parse_pack(read_file(name))};
  std::istringstream words(read_file(name));
  return {.name = name, .schedules = {std::istream_iterator<std::string>(words), {}}};
}

// The candidates of one Shape. Each side has one or more of them.
class Field {
 public:
  Field(const Gpu& gpu, const Problem& problem, const Shape& shape)
      : gpu_(gpu), problem_(problem), shape_(shape) {}

  void enter(const Kernel& kernel, int splits) {
    const int index =
        static_cast<int>(std::ranges::find(kernels_, kernel.schedule, &Kernel::schedule) - kernels_.begin());
    if (index == std::ssize(kernels_)) kernels_.push_back(kernel);
    const auto place = std::ranges::find(candidates_, Candidate{index, splits}) - candidates_.begin();
    if (place == std::ssize(candidates_)) candidates_.push_back({index, splits});
    sides_.back().push_back(place);
  }

  void add_side(const Pack& pack) {
    sides_.emplace_back();
    const auto select_for = [&](Batch batch) {
      return select(pack, gpu_.info().arch, gpu_.info().compute_units, problem_, shape_, batch).value();
    };
    const Selection even = select_for(Batch::kEven), mixed = select_for(Batch::kMixed);
    const Selection selection = shape_.is_mixed() ? mixed : for_full_call(even, mixed, shape_);
    enter(*selection.kernel, selection.splits);
  }

  // With no `schedules`, any may enter.
  void add_side(const StoredTimes& stored, const std::set<std::string>& schedules) {
    sides_.emplace_back();
    for (const auto& [cost, choice] : stored.ranking(problem_, shape_)) {
      if (sides_.back().size() == kRetimed) break;
      if (!schedules.empty() && !schedules.contains(choice.first)) continue;
      enter(build_one(installed_toolchain(), {gpu_.info().arch, problem_, choice.first}).kernel.value(),
            choice.second);
    }
  }

  // Each side's best Trial.
  std::vector<Trial> race_sides() const {
    std::deque<LoadedKernel> loaded;
    for (const Kernel& kernel : kernels_) loaded.emplace_back(gpu_.device(), kernel);
    Bench bench(gpu_, problem_, shape_, source_of(gpu_.info()));
    const auto time_us = [&](Candidate one) { return bench.sample_us(loaded[one.kernel], one.splits); };
    const auto handicap_of = [&](Candidate one) { return handicap(problem_, shape_, one.splits); };
    const std::vector<Trial> trials = race(candidates_, candidates_.size(), handicap_of,
                                           {time_us, [] { return true; }, gpu_.info().simulated});
    const auto cost = [&](size_t place) {
      return trials[place].over_baseline * handicap_of(candidates_[place]);
    };
    std::vector<Trial> best;
    best.reserve(sides_.size());
    for (const std::vector<size_t>& side : sides_) best.push_back(trials[std::ranges::min(side, {}, cost)]);
    return best;
  }

 private:
  const Gpu& gpu_;
  Problem problem_;
  Shape shape_;
  std::vector<Kernel> kernels_;
  std::vector<Candidate> candidates_;
  std::vector<std::vector<size_t>> sides_;
};

int benchmark(std::span<char*> words) {
  if (words.size() < 4) throw InputError("usage: bench-search DEVICE EXHAUSTIVE.db CONTENDER...");
  const StoredTimes stored(words[2]);
  std::vector<Contender> contenders;
  for (const char* name : words.subspan(3)) contenders.push_back(read_contender(name));
  const Gpu gpu(words[1]);
  std::printf("%s, %s times\n", gpu.info().model.c_str(), to_string(source_of(gpu.info())).c_str());
  for (const auto& [key, times_us] : stored.times_us) {
    const auto& [problem, shape] = key;
    Field field(gpu, problem, shape);
    field.add_side(stored, {});
    for (const Contender& contender : contenders)
      contender.pack ? field.add_side(*contender.pack) : field.add_side(stored, contender.schedules);
    const std::vector<Trial> trials = field.race_sides();
    std::printf("%-90s %8.2f us", summary(shape).c_str(), trials.front().median_us());
    for (size_t side = 1; Contender& contender : contenders)
      std::printf("  %.3f",
                  contender.ratios.emplace_back(trials[side++].over_baseline / trials.front().over_baseline));
    std::printf("\n");
  }
  for (const Contender& contender : contenders) print_ratios(contender.name.c_str(), contender.ratios);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-search", [&] { return attune::benchmark({words, words + count}); });
}
