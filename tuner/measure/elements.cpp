#include "tuner/measure/elements.h"

#include <random>
#include <vector>

namespace attune {
namespace {

std::vector<float> make_stock(DataType dtype) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> stock(1 << 19);
  for (float& value : stock) value = round_to(dtype, normal(random));
  return stock;
}

}  // namespace

std::span<const float> normal_stock(DataType dtype) {
  if (dtype == DataType::kFp16) {
    static const std::vector<float> kFp16Stock = make_stock(DataType::kFp16);
    return kFp16Stock;
  }
  static const std::vector<float> kBf16Stock = make_stock(DataType::kBf16);
  return kBf16Stock;
}

}  // namespace attune
