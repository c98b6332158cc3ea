// A pack: the winners' code, and the table from which the runtime selects among them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "core/shape.h"

namespace attune {

struct Pack {
  // The winner for one Shape on one chip. Its kernel gives the architecture and the Problem.
  struct Tuned {
    int kernel = 0;
    int compute_units = 0;
    Shape shape;
    int splits = 1;
    bool measured = false;      // Otherwise the simulator's estimates chose it.
    bool carried_over = false;  // It won with an earlier attune's code, and has not been timed since.

    bool operator==(const Tuned&) const = default;
  };

  std::vector<Kernel> kernels;
  std::vector<int> defaults;  // The kernels for Shapes that are far from every tuned one.
  std::vector<Tuned> tuned;

  // Returns the kernel's index, and adds it if it is new.
  int add(const Kernel& kernel);

  bool operator==(const Pack&) const = default;
};

std::string serialize(const Pack& pack);

// Throws InputError if the bytes are foreign, newer, damaged or inconsistent.
Pack parse_pack(std::string_view bytes);

}  // namespace attune
