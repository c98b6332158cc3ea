#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "core/fields.h"

namespace attune {

// Seeded choices that are the same with every C++ library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t seed() { return engine_(); }
  int between(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }
  int below(int count) { return between(0, count - 1); }
  bool one_in(int count) { return below(count) == 0; }
  float uniform(float least, float most) { return least + (most - least) * 0x1p-24F * below(1 << 24); }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  template <class Enum>
  Enum any() {
    return static_cast<Enum>(below(enum_names(Enum{}).size()));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace attune
