// The kernels that make-tile-kernels builds and test-tiles runs. Each computes dV = P^T dO for one tile of
// keys.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/arch.h"

namespace attune {

inline constexpr int kQueryBlocks = 3;

// P and dO are each kQueryBlocks square blocks, one after another. dV is one such block of floats.
struct TileArgs {
  uint64_t p, d_o, d_v;
};

struct TileCase {
  // Where the product takes P^T from. The first is as in a backward pass, where another product has made it.
  enum class Left { kRegisters, kStreamOfP, kStreamOfTransposedP };

  DataType type;
  int size;  // The keys, the channels, and the queries of a block.
  int stages;
  int matrix_rows, rows_per_wave;
  Left left;
  bool transposed_d_o;  // Whether memory holds the transpose of each block of dO.

  std::string entry() const {
    return "dv_" + to_string(type) + "_size" + std::to_string(size) + "_matrix" +
           std::to_string(matrix_rows) + std::array{"_registers", "_p", "_pt"}[static_cast<int>(left)] +
           (transposed_d_o ? "_dot" : "_do");
  }
};

// Every pair of operand forms meets each matrix instruction, in both types and both sizes.
inline std::vector<TileCase> tile_cases(Arch arch) {
  using Left = TileCase::Left;
  // Matrix rows, and rows for each wave. On Hopper the first is mma.sync, and the second wgmma.
  using Shapes = std::array<std::array<int, 2>, 2>;
  constexpr Shapes kMfma = {{{16, 32}, {32, 32}}}, kHopper = {{{16, 32}, {64, 16}}};
  constexpr std::array kShapes = {kMfma, kMfma, kHopper};
  std::vector<TileCase> cases;
  for (const auto& [matrix_rows, rows_per_wave] : row_for(arch, kShapes)) {
    for (Left left : {Left::kRegisters, Left::kStreamOfP, Left::kStreamOfTransposedP}) {
      for (bool transposed_d_o : {false, true}) {
        for (DataType type : {DataType::kBf16, DataType::kFp16}) {
          const bool large = (type == DataType::kBf16) == (left != Left::kStreamOfP);
          cases.push_back(
              {type, large ? 128 : 64, large ? 1 : 2, matrix_rows, rows_per_wave, left, transposed_d_o});
        }
      }
    }
  }
  return cases;
}

}  // namespace attune
