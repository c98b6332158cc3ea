#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "simulator/chip.h"
#include "simulator/code/kernel.h"

namespace attune::sim {

// A linked AMDGPU ELF file, of which it keeps a copy.
class CodeObject {
 public:
  explicit CodeObject(std::span<const uint8_t> file);
  ~CodeObject();

  // HIP passes a code object without its length. This finds it from the ELF headers.
  static std::span<const uint8_t> delimit(const void* file);

  Arch arch() const;
  void require_arch(const Chip& chip) const;

  // The loadable segments, each at its virtual address.
  const std::vector<uint8_t>& image() const { return image_; }

  std::vector<std::string> kernel_names() const;

  // Decodes the kernel on first use.
  const Kernel& kernel(std::string_view name);

  // "file:line", or "" where the line table has nothing. Safe to call from several threads.
  std::string source_line(uint64_t address) const;

 private:
  struct Elf;

  void decode_kernel(Kernel& kernel) const;

  std::vector<uint8_t> file_;
  std::vector<uint8_t> image_;
  std::unique_ptr<Elf> elf_;
  std::deque<Kernel> kernels_;
};

}  // namespace attune::sim
