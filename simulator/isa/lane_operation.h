#pragma once

#include <type_traits>
#include <utility>

#include "simulator/failure.h"
#include "simulator/isa/host_vectors.h"
#include "simulator/isa/numbers.h"
#include "simulator/isa/opcode_table.h"
#include "simulator/isa/operands.h"

// Turns a function of one lane, such as [](float a, float b) { return a + b; }, into a vector instruction.
// Its parameter and result types say how wide the operands are and what their modifiers mean.

namespace attune::sim {

template <class T>
inline constexpr Format kFormatOf = std::is_same_v<T, float>  ? Format::f32
                                    : std::is_same_v<T, Half> ? Format::f16
                                    : sizeof(T) == 2          ? Format::bits16
                                                              : Format::bits32;

template <class T>
class Source {
 public:
  Source(const Wave& wave, const Instruction& instruction, int index)
      : lanes_(read_source(wave, instruction, index, kFormatOf<T>, buffer_)) {}

  T operator[](int lane) const {
    return std::bit_cast<T>(
        static_cast<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(lanes_[lane]));
  }

 private:
  Lanes buffer_;
  const Lanes& lanes_;
};

template <class T>
  requires(sizeof(T) == 8)
class Source<T> {
 public:
  Source(const Wave& wave, const Instruction& instruction, int index)
      : low_(read_part(wave, instruction.sources[index], 0, buffers_[0])),
        high_(read_part(wave, instruction.sources[index], 1, buffers_[1])) {}

  T operator[](int lane) const { return low_[lane] | uint64_t{high_[lane]} << 32; }

 private:
  Lanes buffers_[2];
  const Lanes& low_;
  const Lanes& high_;
};

// Writes `compute(lane)` to the first destination.
template <class Compute>
[[gnu::always_inline]] inline void write_each_lane(Wave& wave, const Instruction& instruction,
                                                   Compute compute) {
  using T = decltype(compute(0));
  Lanes low;
  if constexpr (sizeof(T) == 8) {
    Lanes high;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint64_t value = compute(lane);
      low[lane] = value;
      high[lane] = value >> 32;
    }
    write_register(wave, instruction.destinations[0].first, low);
    write_register(wave, instruction.destinations[0].first + 1, high);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      low[lane] = std::bit_cast<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(compute(lane));
    }
    write_result(wave, instruction, kFormatOf<T>, low);
  }
}

inline void refuse_integer_clamp(const Instruction& instruction) {
  if (instruction.modifiers.clamp) fail(Status::launch_failure, "unsupported clamp");
}

template <class Function, class = decltype(&Function::operator())>
struct LaneOperation;

template <class Function, class Result, class... Parameters>
struct LaneOperation<Function, Result (Function::*)(Parameters...) const> {
  static constexpr std::string_view kOperands = std::string_view("dsss", 1 + sizeof...(Parameters));

  static void execute(Wave& wave, const Instruction& instruction) {
    if constexpr (std::is_integral_v<Result>) refuse_integer_clamp(instruction);
    read(wave, instruction, std::index_sequence_for<Parameters...>{});
  }

  template <size_t... kIndex>
  [[gnu::always_inline]] static void read(Wave& wave, const Instruction& instruction,
                                          std::index_sequence<kIndex...> /*indices*/) {
    apply(wave, instruction, Source<Parameters>(wave, instruction, kIndex)...);
  }

  [[gnu::always_inline]] static void apply(Wave& wave, const Instruction& instruction,
                                           const Source<Parameters>&... sources) {
    write_each_lane(wave, instruction,
                    [&](int lane) __attribute__((always_inline)) { return Function{}(sources[lane]...); });
  }
};

template <class Function>
void add_lane_operation(OpcodeTable& table, std::string_view mnemonic, Function /*function*/,
                        uint32_t traits = 0, Unit unit = Unit::vector) {
  using Operation = LaneOperation<Function>;
  table.add(mnemonic, {vectorized<Operation::execute>(), unit, Operation::kOperands, traits});
}

}  // namespace attune::sim
