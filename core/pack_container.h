// The envelope of attune's binary files, packs and jobs:
//
//     magic (8 bytes), version (number), payload, digest of all that precedes it (32 hex digits)
//
// The payload is a sequence of numbers (32 bits, little-endian) and texts (a number of bytes, then the
// bytes).
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernel.h"

namespace attune {

struct ContainerFormat {
  std::string_view magic;
  int version;            // What is written. Every earlier one is read too.
  std::string_view noun;  // For messages.
};

class ContainerWriter {
 public:
  explicit ContainerWriter(const ContainerFormat& format);

  void number(size_t value);
  void text(std::string_view value);
  // Each distinct Code once, and then the Kernels, whose entry points give its index.
  void kernels(std::span<const Kernel> kernels);
  std::string finish() const;

 private:
  std::string bytes_;
};

// Trusts nothing: every method throws InputError at what is out of range, and allocates no more than it
// reads.
class ContainerReader {
 public:
  ContainerReader(const ContainerFormat& format, std::string_view bytes);

  int version() const { return version_; }
  int number(int least = 0, int most = INT32_MAX);
  std::string_view text();
  // A text that messages may quote. attune writes it in printable ASCII, and any other byte becomes '?'.
  std::string name();
  std::vector<Kernel> kernels();
  // Throws if anything is left.
  void finish() const;
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  Kernel kernel(std::span<const Code> codes);
  Kernel format_1_kernel();
  Kernel kernel_names();
  std::string_view take(size_t size);

  std::string_view noun_;
  std::string_view rest_;
  int version_ = 0;
};

}  // namespace attune
