#include "simulator/harness/tensor.h"

#include <llvm/ADT/APFloat.h>

#include <cmath>
#include <cstring>
#include <random>

namespace attune::sim::harness {
namespace {

using llvm::APFloat;

const llvm::fltSemantics& semantics_of(Type type) {
  switch (type) {
    case Type::f32: break;
    case Type::f16: return APFloat::IEEEhalf();
    case Type::bf16: return APFloat::BFloat();
    case Type::e4m3: return APFloat::Float8E4M3FN();
    case Type::e5m2: return APFloat::Float8E5M2();
    case Type::e4m3_fnuz: return APFloat::Float8E4M3FNUZ();
    case Type::e5m2_fnuz: return APFloat::Float8E5M2FNUZ();
  }
  return APFloat::IEEEsingle();
}

}  // namespace

int size_of(Type type) { return APFloat::getSizeInBits(semantics_of(type)) / 8; }

uint32_t encode(Type type, double value) {
  APFloat number(value);
  bool is_inexact = false;
  number.convert(semantics_of(type), APFloat::rmNearestTiesToEven, &is_inexact);
  return number.bitcastToAPInt().getZExtValue();
}

double decode(Type type, uint32_t bits) {
  return APFloat(semantics_of(type), llvm::APInt(8 * size_of(type), bits)).convertToDouble();
}

std::vector<uint8_t> encode(Type type, std::span<const double> values) {
  const int size = size_of(type);
  std::vector<uint8_t> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = encode(type, values[i]);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

std::vector<double> decode(Type type, std::span<const uint8_t> bytes) {
  const int size = size_of(type);
  std::vector<double> values(bytes.size() / size);
  for (size_t i = 0; i < values.size(); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * size], size);
    values[i] = decode(type, bits);
  }
  return values;
}

std::vector<double> random_normal(Type type, size_t count, uint32_t seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(count);
  for (double& value : values) value = decode(type, encode(type, normal(engine)));
  return values;
}

double relative_error(std::span<const double> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) return HUGE_VAL;
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  const double error = std::sqrt(difference / norm);
  return std::isnan(error) ? HUGE_VAL : error;
}

}  // namespace attune::sim::harness
