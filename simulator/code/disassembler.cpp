#include "simulator/code/disassembler.h"

#include <llvm/MC/MCAsmInfo.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCDisassembler/MCDisassembler.h>
#include <llvm/MC/MCInst.h>
#include <llvm/MC/MCInstPrinter.h>
#include <llvm/MC/MCInstrInfo.h>
#include <llvm/MC/MCRegisterInfo.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/MCTargetOptions.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "simulator/failure.h"
#include "simulator/isa/decode.h"

namespace attune::sim {
namespace {

const llvm::Target& amdgpu_target(const llvm::Triple& triple) {
  static const llvm::Target* const kTarget = [&] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
    if (target == nullptr) fail(Status::unknown, "LLVM has no AMDGPU target: {}", error);
    return target;
  }();
  return *kTarget;
}

class Printer {
 public:
  explicit Printer(Arch arch)
      : triple_("amdgcn-amd-amdhsa"),
        target_(amdgpu_target(triple_)),
        registers_(target_.createMCRegInfo(triple_)),
        assembly_(target_.createMCAsmInfo(*registers_, triple_, options_)),
        subtarget_(target_.createMCSubtargetInfo(triple_, arch_name(arch), "")),
        opcodes_(target_.createMCInstrInfo()),
        context_(triple_, assembly_.get(), registers_.get(), subtarget_.get()),
        disassembler_(target_.createMCDisassembler(*subtarget_, context_)),
        printer_(target_.createMCInstPrinter(triple_, 0, *assembly_, *opcodes_, *registers_)) {}

  // The text, size and words of the instruction at the start of `code`, which holds at least one word.
  Instruction read(std::span<const uint8_t> code, uint64_t address) const {
    Instruction instruction;
    instruction.address = address;
    std::memcpy(instruction.words.data(), code.data(), std::min(code.size(), sizeof instruction.words));
    llvm::MCInst machine;
    uint64_t size = 0;
    if (disassembler_->getInstruction(machine, size, {code.data(), code.size()}, address, llvm::nulls()) !=
        llvm::MCDisassembler::Success) {
      instruction.size_bytes = 4;
      instruction.text = fmt::format(".long {:#010x}", instruction.words[0]);
      return instruction;
    }
    std::string text;
    llvm::raw_string_ostream stream(text);
    printer_->printInst(&machine, address, "", *subtarget_, stream);
    instruction.size_bytes = size;
    instruction.text = llvm::StringRef(text).trim();
    return instruction;
  }

 private:
  llvm::Triple triple_;
  const llvm::Target& target_;
  llvm::MCTargetOptions options_;
  std::unique_ptr<llvm::MCRegisterInfo> registers_;
  std::unique_ptr<llvm::MCAsmInfo> assembly_;
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget_;
  std::unique_ptr<llvm::MCInstrInfo> opcodes_;
  llvm::MCContext context_;
  std::unique_ptr<llvm::MCDisassembler> disassembler_;
  std::unique_ptr<llvm::MCInstPrinter> printer_;
};

}  // namespace

std::vector<Instruction> disassemble(Arch arch, std::span<const uint8_t> code, uint64_t address) {
  const Printer printer(arch);
  std::vector<Instruction> instructions;
  size_t offset = 0;
  while (offset + 4 <= code.size()) {
    instructions.push_back(printer.read(code.subspan(offset), address + offset));
    offset += instructions.back().size_bytes;
  }
  instructions.push_back({.address = address + offset, .text = "(outside the kernel's code)"});
  for (Instruction& instruction : instructions) {
    decode(instruction);
    if (instruction.unit() != Unit::branch) continue;
    const int64_t words = static_cast<int16_t>(instruction.immediate16());
    instruction.target = instruction_index(instructions, instruction.address + 4 + 4 * words);
  }
  return instructions;
}

uint32_t instruction_index(const std::vector<Instruction>& instructions, uint64_t address) {
  const auto found = std::ranges::lower_bound(instructions, address, {}, &Instruction::address);
  const bool exists = found != instructions.end() && found->address == address;
  return exists ? found - instructions.begin() : instructions.size() - 1;
}

}  // namespace attune::sim
