// Test data. LLVM's APFloat does the conversions, so they owe nothing to the simulator's.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace attune::sim::harness {

enum class Type { f32, f16, bf16, e4m3, e5m2, e4m3_fnuz, e5m2_fnuz };

int size_of(Type type);

// Rounds to nearest even.
uint32_t encode(Type type, double value);
double decode(Type type, uint32_t bits);

std::vector<uint8_t> encode(Type type, std::span<const double> values);
std::vector<double> decode(Type type, std::span<const uint8_t> bytes);

// Unit normal values that `type` holds exactly.
std::vector<double> random_normal(Type type, size_t count, uint32_t seed);

// ‖actual - expected‖ / ‖expected‖, or infinity if anything is NaN.
double relative_error(std::span<const double> actual, std::span<const double> expected);

}  // namespace attune::sim::harness
