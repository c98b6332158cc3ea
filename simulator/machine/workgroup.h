#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "simulator/failure.h"
#include "simulator/machine/launch.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// The registers and LDS of one workgroup of a launch. It can be started again and again.
class Workgroup {
 public:
  // Ten times what attention over 128K keys needs.
  static constexpr uint64_t kInstructionLimit = 200'000'000;

  Workgroup(const Launch& launch, Observer& observer, bool reverses_waves = false);

  // Poisons registers and LDS, and sets the state that the kernel descriptor asks for.
  void start(const Dim3& id);

  std::span<Wave> waves() { return {waves_.get(), static_cast<size_t>(launch_.waves_per_workgroup())}; }

  // Runs each wave in turn until it yields, meets a barrier or ends. Calls `on_barrier` when all have met
  // one. `step(wave)` advances a wave, and returns by how many instructions.
  template <class Step, class OnBarrier>
  void run(Step step, OnBarrier on_barrier) {
    uint64_t executed = 0;
    for (;;) {
      for (size_t turn = 0; turn < waves().size(); ++turn) {
        Wave& wave = waves()[reverses_waves_ ? waves().size() - 1 - turn : turn];
        try {
          while (wave.state == Wave::State::running) {
            executed += step(wave);
            if (executed > kInstructionLimit) fail_endless();
          }
        } catch (const Failure& failure) {
          fail(failure.status(), "{}: {}", failure.what(), describe_position(wave));
        }
      }
      if (resume(Wave::State::yielding)) continue;
      if (!resume(Wave::State::at_barrier)) return;
      on_barrier();
    }
  }

 private:
  // False if no wave is in that state.
  bool resume(Wave::State state);
  [[noreturn]] static void fail_endless();
  void start_wave(Wave& wave) const;

  const Launch& launch_;
  bool reverses_waves_;
  std::unique_ptr<Wave[]> waves_;
  std::vector<uint8_t> lds_;
};

}  // namespace attune::sim
