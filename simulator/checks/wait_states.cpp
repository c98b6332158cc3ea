#include "simulator/checks/wait_states.h"

#include <algorithm>

#include "simulator/failure.h"
#include "simulator/machine/launch.h"

namespace attune::sim {
namespace {

// No rule asks for more.
constexpr int kLongestWait = 20;

int passes(const Instruction& matrix) { return matrix.opcode->parameter / 4; }

// From a matrix instruction to anything that uses its result in the ordinary way.
int matrix_result_wait(const Instruction& matrix, Arch arch) {
  return passes(matrix) + (arch == Arch::gfx950 ? 4 : 3);
}

int after_matrix_write(const Instruction& writer, const Instruction& reader, const RegisterUse& use,
                       Arch arch) {
  if (use.role != Role::accumulator || reader.unit() != Unit::matrix) return matrix_result_wait(writer, arch);
  const Operand& written = writer.destinations[0];
  const bool is_forwarded =
      written.first == use.first && written.count == use.count && passes(writer) == passes(reader);
  return is_forwarded ? 0 : matrix_result_wait(writer, arch) - 2;
}

bool writes_part_of_register(const Instruction& instruction) {
  return instruction.destinations[0].part != Part::dword ||
         (instruction.has(kKeepsHalf) && instruction.modifiers.high_destination);
}

int after_vector_write(const Instruction& writer, const Instruction& reader, const RegisterUse& use) {
  if (writer.has(kDotProduct)) {
    const bool is_sum = use.role == Role::updated || use.role == Role::accumulator;
    return reader.opcode == writer.opcode && is_sum ? 0 : 3;
  }
  if (reader.unit() == Unit::matrix || reader.modifiers.dpp || reader.has(kSwapsLanes)) return 2;
  if (!reader.is_vector_alu()) return 0;
  const bool leaves_transcendental_unit =
      writer.unit() == Unit::transcendental && reader.unit() == Unit::vector;
  return reader.has(kReadsLane) || leaves_transcendental_unit || writes_part_of_register(writer) ? 1 : 0;
}

int after_vector_write_of_scalar(const Instruction& reader, const RegisterUse& use) {
  if (use.role == Role::implicit && use.first == kExec) {
    if (reader.modifiers.dpp) return 5;
    const bool selects_lane =
        std::ranges::find(reader.reads, Role::lane_select, &RegisterUse::role) != reader.reads.end();
    return selects_lane || reader.has(kReadsLane | kSwapsLanes) || reader.unit() == Unit::matrix ? 4 : 0;
  }
  if (reader.unit() == Unit::memory) return 5;
  if (!reader.is_vector_alu() || use.role == Role::lane_mask) return 0;
  return use.role == Role::lane_select || reader.has(kReadsVcc) ? 4 : 2;
}

int read_after_write(const Instruction& writer, const Instruction& reader, const RegisterUse& use,
                     Arch arch) {
  if (writer.unit() == Unit::matrix) return after_matrix_write(writer, reader, use, arch);
  if (writer.is_vector_alu()) {
    return use.is_vector() ? after_vector_write(writer, reader, use)
                           : after_vector_write_of_scalar(reader, use);
  }
  return writer.unit() == Unit::scalar && use.first == kM0 && reader.modifiers.to_lds ? 1 : 0;
}

int write_after_write(const Instruction& first, const Instruction& second, Arch arch) {
  if (!second.is_vector_alu()) return 0;
  if (first.unit() == Unit::matrix) return matrix_result_wait(first, arch);
  return first.has(kDotProduct) && first.opcode != second.opcode ? 3 : 0;
}

int write_after_slow_read(const Instruction& reader, const Instruction& writer) {
  if (!writer.is_vector_alu()) return 0;
  return reader.unit() == Unit::matrix ? passes(reader) - 1 : 2;
}

bool is_slow_read(const Instruction& instruction, const RegisterUse& use) {
  if (instruction.unit() == Unit::matrix) return use.role == Role::accumulator;
  const bool has_scalar_offset = instruction.sources[2].kind == Operand::Kind::scalar;
  return instruction.unit() == Unit::memory && use.role == Role::data && use.count > 2 && !has_scalar_offset;
}

}  // namespace

void WaitStates::observe(const Wave& wave, Findings& findings) {
  const Instruction& instruction = *wave.current;
  const Arch arch = wave.launch->chip.arch;
  const auto is_recent = [&](const Use& use) {
    return use.instruction != nullptr && now_ - use.time < kLongestWait;
  };
  const auto check_read = [&](const RegisterUse& use) {
    for (int reg = use.first; reg < use.end(); ++reg) {
      const Use& write = writes_[reg];
      if (is_recent(write))
        require(wave, reg, write, read_after_write(*write.instruction, instruction, use, arch), findings);
    }
  };
  std::ranges::for_each(instruction.reads, check_read);
  if (instruction.unit() == Unit::matrix) check_read({kExec, 2, Role::implicit});
  for (const RegisterUse& use : instruction.writes) {
    for (int reg = use.first; reg < use.end(); ++reg) {
      const Use& write = writes_[reg];
      const Use& read = slow_reads_[reg];
      if (is_recent(write))
        require(wave, reg, write, write_after_write(*write.instruction, instruction, arch), findings);
      if (is_recent(read))
        require(wave, reg, read, write_after_slow_read(*read.instruction, instruction), findings);
    }
  }

  now_ += instruction.unit() == Unit::nop ? instruction.nop_wait_states() : 1;
  for (const RegisterUse& use : instruction.writes)
    std::fill_n(&writes_[use.first], use.count, Use{&instruction, now_});
  for (const RegisterUse& use : instruction.reads) {
    if (is_slow_read(instruction, use))
      std::fill_n(&slow_reads_[use.first], use.count, Use{&instruction, now_});
  }
}

void WaitStates::require(const Wave& wave, int reg, const Use& earlier, int needed,
                         Findings& findings) const {
  const int64_t passed = now_ - earlier.time;
  if (passed >= needed || findings.count_if_known(*wave.current, Problem::missing_wait_states)) return;
  findings.add(wave, Problem::missing_wait_states,
               fmt::format("{} needs {} after {}, and has {}", register_name(reg), needed,
                           wave.launch->kernel.describe(*earlier.instruction), passed));
}

}  // namespace attune::sim
