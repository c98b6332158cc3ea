// Usage: make-tile-kernels ARCH FILE. The file gets a line for each of tile_cases, with its threads and its
// dynamic shared bytes, and then one code object with all their entries.
#include <fmt/format.h>

#include <filesystem>

#include "core/file.h"
#include "generator/lowering.h"
#include "generator/wave.h"
#include "templates/tile/elements.h"
#include "templates/tile/target.h"
#include "tile_cases.h"

namespace attune {
namespace {

using Left = TileCase::Left;

constexpr int kStreamDo = 0, kStreamP = 1;

TargetSpec spec_for(Arch arch, const TileCase& test) {
  TargetSpec spec{.arch = arch,
                  .type = test.type,
                  .waves = test.size / test.rows_per_wave,
                  .rows = test.size,
                  .rows_per_wave = test.rows_per_wave,
                  .matrix_rows = test.matrix_rows,
                  .block_rows = test.size,
                  .stages = test.stages};
  const auto add_stream = [&](bool rows_are_queries) {
    spec.streams.push_back({.type = test.type,
                            .columns = test.size,
                            .padded_columns = test.size,
                            .sums_over_rows = rows_are_queries});
  };
  add_stream(!test.transposed_d_o);
  if (test.left != Left::kRegisters) add_stream(test.left == Left::kStreamOfP);
  return spec;
}

Sweep sweep_of(Builder& b, const TileCase& test) {
  const int row_bytes = test.size * element_bytes(test.type);
  const auto tensor = [&b, row_bytes](int stream) {
    const Value base =
        b.argument(ir::kI64, stream == kStreamP ? offsetof(TileArgs, p) : offsetof(TileArgs, d_o));
    return RowTensor{b.i32(row_bytes), [=](Value row, Value /*page*/) { return step(base, row, row_bytes); }};
  };
  return {{b.i32(0), b.i32(kQueryBlocks), [size = test.size](Value block) { return block * size; }},
          {b.i32(kQueryBlocks * test.size), tensor}};
}

// Calls `visit` with each of a lane's elements of the wave's tile, and its row and column in the workgroup's.
void for_each_element(const Target& target, Tile& tile,
                      const std::function<void(Value&, Value, Value)>& visit) {
  const Value lane = lane_index(target.wave.builder());
  for (int row = 0; row < tile.lane_rows(); ++row) {
    for (size_t element = 0; element < tile[row].size(); ++element) {
      visit(tile[row][element], target.first_row + tile.layout.row(lane, row),
            tile.layout.first_column(lane) + tile.layout.column_offset(element));
    }
  }
}

// The wave's keys, by a block's queries.
Operand transposed_p(const Target& target, const TileCase& test, Value block) {
  const Extent keys{target.first_row, test.rows_per_wave};
  if (test.left == Left::kStreamOfP) return target.block(kStreamP, {}, keys).transposed();
  if (test.left == Left::kStreamOfTransposedP) return target.block(kStreamP, keys);
  Builder& b = block.builder();
  const Value p = b.argument(ir::kI64, offsetof(TileArgs, p));
  Tile tile = Tile::zeros(b, target.plan.layout, test.rows_per_wave, test.size);
  for_each_element(target, tile, [&](Value& element, Value key, Value query) {
    const Value index = (block * test.size + query) * test.size + key;
    element = b.load(element_type(test.type), step(p, index, element_bytes(test.type))).to(ir::kF32);
  });
  return target.to_operand(tile);
}

void compute(Builder& b, Target& target, const TileCase& test) {
  const MatrixLayout& layout = target.plan.layout;
  const Operand d_o = test.transposed_d_o ? target.block(kStreamDo).transposed() : target.block(kStreamDo);
  TileVar d_v(Tile::zeros(b, layout, test.rows_per_wave, test.size), layout.sum_width);
  target.begin_sweep(sweep_of(b, test));
  b.loop(0, kQueryBlocks, 1, [&](Value block) {
    target.begin_step(block);
    const Operand p_t = transposed_p(target, test, block);
    d_v.set(target.finish(target.start(d_v.get(), p_t, d_o)));
    target.end_step();
  });
  Tile result = d_v.get();
  for_each_element(target, result, [&](Value& element, Value key, Value channel) {
    b.store(step(b.argument(ir::kI64, offsetof(TileArgs, d_v)), key * test.size + channel, sizeof(float)),
            element);
  });
}

void make_kernels(Arch arch, const std::filesystem::path& path) {
  Builder b(arch);
  std::string launches;
  for (const TileCase& test : tile_cases(arch)) {
    const TargetSpec spec = spec_for(arch, test);
    const Plan plan = make_plan(spec);
    const int sum_registers = test.rows_per_wave * test.size / wave_size(arch);
    const Occupancy needs = occupancy(spec, plan, {plan.tile_bytes(spec.stages), 2 * sum_registers});
    b.kernel(
        {test.entry(), needs.threads, sizeof(TileArgs), needs.shared_bytes, 0, needs.workgroups_per_unit},
        [&] {
          const std::unique_ptr<Target> target = make_target(b, spec, needs);
          target->run({.for_each_sweep = [&](const auto& copy) { copy(sweep_of(b, test)); },
                       .compute = [&] { compute(b, *target, test); }});
        });
    launches += fmt::format("{} {}\n", needs.threads, traits(arch).dynamic_shared ? needs.shared_bytes : 0);
  }
  std::filesystem::create_directories(path.parent_path());
  write_file(path, launches + lower(b, Stage::kObject).bytes);
}

}  // namespace
}  // namespace attune

int main(int argc, char** argv) try {
  if (argc != 3) throw attune::InputError("usage: make-tile-kernels ARCH FILE");
  attune::make_kernels(attune::parse_value<attune::Arch>(argv[1], "the arch"),
                       std::filesystem::absolute(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
