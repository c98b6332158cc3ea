// The kernels that make-tile-kernels builds and test-tiles runs, each for one tile of keys. A TileCase is the
// one product dV = P^T dO. A ChainCase is the four products of a backward pass's dK and dV kernel.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/arch.h"

namespace attune {

inline constexpr int kQueryBlocks = 3;

// Matrix rows, and rows for each wave. On Hopper the first is mma.sync, and the second wgmma.
inline auto matrix_shapes(Arch arch) {
  using Shapes = std::array<std::array<int, 2>, 2>;
  constexpr Shapes kMfma = {{{16, 32}, {32, 32}}}, kHopper = {{{16, 32}, {64, 16}}};
  constexpr std::array kShapes = {kMfma, kMfma, kHopper};
  return row_for(arch, kShapes);
}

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
  std::vector<TileCase> cases;
  for (const auto& [matrix_rows, rows_per_wave] : matrix_shapes(arch)) {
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

// Row-major. K, V, dK and dV have a row for each key, and Q and dO for each query. The gradients are floats.
struct ChainArgs {
  uint64_t k, v, q, d_o, d_k, d_v;
};

// With a mask in the place of softmax, P^T = mask(K Q^T) and dS^T = mask(V dO^T). Then dK = dS^T Q and
// dV = P^T dO. So two matrices are held, and each stream is summed over its columns and over its rows.
struct ChainCase {
  static constexpr int kKeys = 128, kChannels = 64;
  static constexpr int kDiagonal = 21;  // A query sees the keys up to this far past its own number.

  DataType type;
  int block_queries, stages;
  int matrix_rows, rows_per_wave;
  bool held_in_registers;

  int queries() const { return kQueryBlocks * block_queries; }
  std::string entry() const {
    return "chain_" + to_string(type) + "_matrix" + std::to_string(matrix_rows) +
           (held_in_registers ? "_registers" : "_shared");
  }
};

inline std::vector<ChainCase> chain_cases(Arch arch) {
  std::vector<ChainCase> cases;
  for (const auto& [matrix_rows, rows_per_wave] : matrix_shapes(arch)) {
    for (bool in_registers : {false, true}) {
      cases.push_back({DataType::kBf16, 64, 1, matrix_rows, rows_per_wave, in_registers});
      cases.push_back({DataType::kFp16, 32, 2, matrix_rows, rows_per_wave, in_registers});
    }
  }
  return cases;
}

}  // namespace attune
