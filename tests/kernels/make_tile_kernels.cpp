// Usage: make-tile-kernels ARCH FILE. The file gets a line for each case of tile_cases.h, with its entry, its
// threads and its dynamic shared bytes. After an empty line comes one code object with all the entries.
#include <fmt/format.h>

#include <filesystem>

#include "core/file.h"
#include "generator/lowering.h"
#include "generator/wave.h"
// This program links only tile/, so that its kernels can use nothing else. This header needs only tile/ too.
#include "../../templates/attention/coordinates.h"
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

RowTensor row_major(Builder& b, size_t argument_offset, int row_bytes) {
  const Value base = b.argument(ir::kI64, argument_offset);
  return {b.i32(row_bytes), [=](Value row, Value /*page*/) { return step(base, row, row_bytes); }};
}

Sweep sweep_of_blocks(Builder& b, int block_rows, const std::function<RowTensor(int stream)>& tensor) {
  return {{b.i32(0), b.i32(kQueryBlocks), [=](Value block) { return block * block_rows; }},
          {b.i32(kQueryBlocks * block_rows), tensor}};
}

Sweep sweep_of(Builder& b, const TileCase& test) {
  return sweep_of_blocks(b, test.size, [&b, &test](int stream) {
    return row_major(b, stream == kStreamP ? offsetof(TileArgs, p) : offsetof(TileArgs, d_o),
                     test.size * element_bytes(test.type));
  });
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

void store(const Target& target, Tile tile, size_t argument_offset) {
  Builder& b = target.wave.builder();
  const int columns = tile.columns();
  for_each_element(target, tile, [&](Value& element, Value row, Value column) {
    b.store(step(b.argument(ir::kI64, argument_offset), row * columns + column, sizeof(float)), element);
  });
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
  store(target, d_v.get(), offsetof(TileArgs, d_v));
}

// Held are K and V, and the streams are Q and dO. A target that must store a block transposed to sum over its
// rows gets Q and dO a second time for that.
TargetSpec spec_for(Arch arch, const ChainCase& test) {
  constexpr int kChannels = ChainCase::kChannels;
  const HeldSpec held{test.type, kChannels, kChannels, test.held_in_registers};
  const StreamSpec plain{test.type, kChannels, kChannels};
  StreamSpec by_rows = plain;
  by_rows.sums_over_rows = true;
  TargetSpec spec{.arch = arch,
                  .type = test.type,
                  .waves = ChainCase::kKeys / test.rows_per_wave,
                  .rows = ChainCase::kKeys,
                  .rows_per_wave = test.rows_per_wave,
                  .matrix_rows = test.matrix_rows,
                  .block_rows = test.block_queries,
                  .stages = test.stages,
                  .streams = {by_rows, by_rows},
                  .held = {held, held}};
  if (make_plan(spec).transposes(by_rows)) spec.streams = {plain, plain, by_rows, by_rows};
  return spec;
}

Sweep sweep_of(Builder& b, const ChainCase& test) {
  const int row_bytes = ChainCase::kChannels * element_bytes(test.type);
  Sweep sweep = sweep_of_blocks(b, test.block_queries, [&b, row_bytes](int stream) {
    return row_major(b, stream % 2 == 0 ? offsetof(ChainArgs, q) : offsetof(ChainArgs, d_o), row_bytes);
  });
  for (size_t offset : {offsetof(ChainArgs, k), offsetof(ChainArgs, v)})
    sweep.held.emplace_back(
        [=, &b](Value row) { return step(b.argument(ir::kI64, offset), row, row_bytes); });
  return sweep;
}

// A held matrix times a block of its stream, transposed, and then masked.
Tile masked_product(Target& target, int index, Value first_query) {
  Operand block = target.block(index).transposed();
  block.is_kept = target.spec.streams[index].sums_over_rows;
  Tile tile = target.finish(target.start({}, target.held(index), block));
  const Coordinates places{tile.layout, tile.columns(), tile.rows(), /*keys_are_rows=*/true};
  const Value lane = lane_index(first_query.builder());
  for (int query = 0; query < places.lane_queries(); ++query) {
    const Value last_key = first_query + places.query(lane, query) + ChainCase::kDiagonal;
    for (int key = 0; key < places.lane_keys(); ++key) {
      Value& element = places.at(tile, query, key);
      element =
          select(target.first_row + places.first_key(lane) + places.key_offset(key) > last_key, 0, element);
    }
  }
  return target.to_operand(tile);
}

void compute(Builder& b, Target& target, const ChainCase& test) {
  const Tile zeros = Tile::zeros(b, target.plan.layout, test.rows_per_wave, ChainCase::kChannels);
  TileVar d_k(zeros, zeros.layout.sum_width), d_v(zeros, zeros.layout.sum_width);
  const int last = target.spec.streams.size() - 1;
  target.begin_sweep(sweep_of(b, test));
  b.loop(0, kQueryBlocks, 1, [&](Value block) {
    target.begin_step(block);
    const Tile p_t = masked_product(target, 0, block * test.block_queries);
    const Tile d_s_t = masked_product(target, 1, block * test.block_queries);
    const Pending new_d_k = target.start(d_k.get(), d_s_t, target.block(last - 1));
    const Pending new_d_v = target.start(d_v.get(), p_t, target.block(last));
    d_k.set(target.finish(new_d_k));
    d_v.set(target.finish(new_d_v));
    target.end_step();
  });
  store(target, d_k.get(), offsetof(ChainArgs, d_k));
  store(target, d_v.get(), offsetof(ChainArgs, d_v));
}

// Returns its line of the file. The kernel keeps `tiles` tiles of floats in registers, each as wide as a
// stream.
template <class Case>
std::string add_kernel(Builder& b, const Case& test, int argument_bytes, int tiles) {
  const TargetSpec spec = spec_for(b.arch(), test);
  const Plan plan = make_plan(spec);
  const int tile_registers = spec.rows_per_wave * spec.streams[0].columns / wave_size(b.arch());
  const Occupancy needs = occupancy(spec, plan, {plan.tile_bytes(spec.stages), tiles * tile_registers});
  b.kernel({test.entry(), needs.threads, argument_bytes, needs.shared_bytes, 0, needs.workgroups_per_unit},
           [&] {
             const std::unique_ptr<Target> target = make_target(b, spec, needs);
             target->run({.for_each_sweep = [&](const auto& copy) { copy(sweep_of(b, test)); },
                          .compute = [&] { compute(b, *target, test); }});
           });
  return fmt::format("{} {} {}\n", test.entry(), needs.threads,
                     traits(b.arch()).dynamic_shared ? needs.shared_bytes : 0);
}

void make_kernels(Arch arch, const std::filesystem::path& path) {
  Builder b(arch);
  std::string launches;
  for (const TileCase& test : tile_cases(arch))
    launches += add_kernel(b, test, sizeof(TileArgs), /*tiles=*/2);
  for (const ChainCase& test : chain_cases(arch))
    launches += add_kernel(b, test, sizeof(ChainArgs), /*tiles=*/5);
  std::filesystem::create_directories(path.parent_path());
  write_file(path, launches + "\n" + lower(b, Stage::kObject).bytes);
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
