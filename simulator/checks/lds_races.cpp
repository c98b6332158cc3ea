#include "simulator/checks/lds_races.h"

#include <algorithm>

#include "simulator/failure.h"
#include "simulator/isa/transfer.h"
#include "simulator/machine/launch.h"

namespace attune::sim {
namespace {

// Bounds the memory of a kernel that runs for long without a barrier. The marks still find every race, but
// the report may not name the other instruction.
constexpr size_t kMaxOpenAccesses = 1 << 16;

}  // namespace

LdsRaces::LdsRaces(size_t lds_bytes, std::span<const WaitCounts> counts, Findings& findings)
    : counts_(counts), findings_(findings), values_(lds_bytes) {
  for (std::vector<WaveMask>& marks : marks_) marks.resize(lds_bytes);
}

void LdsRaces::observe(const Wave& wave, const Access& access) {
  const Instruction& instruction = *wave.current;
  const bool is_direct_load = instruction.modifiers.to_lds;
  const Kind kind = !access.is_write ? read : access.data == nullptr ? atomic : write;
  const WaveMask self = 1 << wave.index;
  const WaveMask others = ~self;
  const WaveMask readers = kind == read ? 0 : others;
  const WaveMask atomic_users = kind == atomic ? 0 : others;
  const WaveMask loaders = is_direct_load ? 0 : self;

  WaveMask clashes = 0;
  with_constant_size(access.bytes, [&](auto size) {
    for_each_lane(access.lanes, [&](int lane) {
      const uint64_t first = access.addresses[lane];
      for (uint64_t byte = first; byte < first + size; ++byte) {
        clashes |= (marks_[write][byte] & others) | (marks_[read][byte] & readers) |
                   (marks_[atomic][byte] & atomic_users) | (marks_[arriving][byte] & loaders);
      }
    });
  });
  if (clashes != 0) report_conflict(wave, access, kind);
  if (kind == write) {
    scatter(access, access.data, [&](int lane, const void* from, auto size) {
      std::memcpy(&values_[access.addresses[lane]], from, size);
    });
  }

  Open open{{},          access.lanes, access.bytes, kind, wave.index, counts_[wave.index].last_issued(),
            &instruction};
  std::ranges::copy(access.addresses, open.addresses.begin());
  mark(open, kind, true);
  if (open_.size() == kMaxOpenAccesses) {
    std::erase_if(open_, [&](const Open& old) { return counts_[old.wave].is_complete(old.ticket); });
  }
  open_.push_back(open);
  if (is_direct_load) {
    mark(open, arriving, true);
    arriving_.push_back(open);
  }
}

void LdsRaces::on_wait(const Wave& wave) {
  const auto arrived = std::ranges::partition(arriving_, [&](const Open& load) {
    return load.wave != wave.index || !counts_[wave.index].is_complete(load.ticket);
  });
  if (arrived.empty()) return;
  for (const Open& load : arrived) mark(load, arriving, false);
  arriving_.erase(arrived.begin(), arrived.end());
  for (const Open& load : arriving_) {
    if (load.wave == wave.index) mark(load, arriving, true);
  }
}

void LdsRaces::on_barrier(std::span<const Wave> waves) {
  // s_endpgm waits for everything.
  std::erase_if(open_, [&](const Open& open) {
    return counts_[open.wave].is_complete(open.ticket) || waves[open.wave].state == Wave::State::ended;
  });
  for (const Kind kind : {read, write, atomic}) std::ranges::fill(marks_[kind], 0);
  for (const Open& open : open_) mark(open, open.kind, true);
}

void LdsRaces::mark(const Open& open, Kind kind, bool is_set) {
  const WaveMask self = 1 << open.wave;
  const WaveMask added = is_set ? self : 0;
  with_constant_size(open.bytes, [&](auto size) {
    for_each_lane(open.lanes, [&](int lane) {
      WaveMask* marks = &marks_[kind][open.addresses[lane]];
      for (int i = 0; i < size; ++i) marks[i] = (marks[i] & ~self) | added;
    });
  });
}

void LdsRaces::report_conflict(const Wave& wave, const Access& access, Kind kind) {
  const WaveMask self = 1 << wave.index;
  const auto report = [&](Problem problem, uint64_t byte, Kind other_kind, WaveMask other_waves) {
    if (!findings_.options().includes(problem) || findings_.count_if_known(*wave.current, problem)) return;
    const int other_wave = std::countr_zero(other_waves);
    const std::vector<Open>& candidates = other_kind == arriving ? arriving_ : open_;
    const auto other = std::find_if(candidates.rbegin(), candidates.rend(), [&](const Open& open) {
      bool covers = false;
      for_each_lane(open.lanes, [&](int lane) { covers |= byte - open.addresses[lane] < open.bytes; });
      return covers && open.wave == other_wave && (other_kind == arriving || open.kind == other_kind);
    });
    const std::string other_text = other == candidates.rend()
                                       ? "an earlier instruction"
                                       : wave.launch->kernel.describe(*other->instruction);
    const char* verb = kind == read ? "read" : "written";
    findings_.add(
        wave, problem,
        other_kind == arriving
            ? fmt::format("LDS byte {} is {} while {} may be in flight", byte, verb, other_text)
            : fmt::format("LDS byte {} is {} with no s_waitcnt and barrier between this and wave {}'s {}",
                          byte, verb, other_wave, other_text));
  };
  for (LaneMask lanes = access.lanes; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    for (uint32_t i = 0; i < access.bytes; ++i) {
      const uint64_t byte = access.addresses[lane] + i;
      if ((marks_[arriving][byte] & self) != 0 && !wave.current->modifiers.to_lds) {
        return report(Problem::missing_wait_count, byte, arriving, self);
      }
      // Two writes of one value may come in either order.
      const bool repeats =
          kind == write && static_cast<uint8_t>(access.data[i / 4][lane] >> (i % 4 * 8)) == values_[byte];
      for (const Kind other : {write, read, atomic}) {
        const WaveMask other_waves = marks_[other][byte] & ~self;
        const bool commutes = other == kind && (kind != write || repeats);
        if (other_waves != 0 && !commutes) return report(Problem::race, byte, other, other_waves);
      }
    }
  }
}

}  // namespace attune::sim
