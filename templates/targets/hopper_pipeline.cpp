#include "templates/targets/hopper_pipeline.h"

#include <fmt/format.h>

#include "generator/wave.h"

namespace attune {
namespace {

constexpr int kLanes = wave_size(Arch::kSm90a);
constexpr int kComputeBarrier = 1;

int barriers_offset(const Variant& variant, int stages_before) {
  return footprint(variant).shared_bytes - barrier_bytes(variant.schedule.stages) +
         stages_before * Ring::kBarrierBytesPerStage;
}

// A copying thread has too few registers to look up all its rows. So the lanes that copy the same rows look
// up one each, and take turns to give the others their address.
CopyPlan look_up_plan(const CopyPlan& copy) {
  const int keys = round_up(copy.keys, kLanes);
  return {.lanes = kLanes,
          .lanes_per_row = 1,
          .keys = keys,
          .span = keys,
          .gathered = true,
          .transposing = false};
}

// `lane` counts within each `lanes` neighbours.
Value address_from_lane(Value address, int lane, int lanes) {
  Builder& b = address.builder();
  const Value segments = b.i32((kLanes - lanes) << 8 | (kLanes - 1));
  Values words = address.bits_as(ir::kI32[2]).elements();
  for (Value& word : words)
    word =
        b.intrinsic("llvm.nvvm.shfl.sync.idx.i32", {ir::kI32}, {b.i32(-1), word, b.i32(lane), segments})[0];
  return concat(words).bits_as(ir::kI64);
}

}  // namespace

HopperPipeline::HopperPipeline(Builder& b, const Variant& variant)
    : Target(b, variant),
      plan(plan_stages(variant)),
      queries(b, plan.query_stages, 0, plan.queries.bytes(),
              barriers_offset(variant, 2 * variant.schedule.stages)),
      keys(b, variant.schedule.stages, queries.end_offset(), plan.keys.bytes(), barriers_offset(variant, 0)),
      values(b, variant.schedule.stages, keys.end_offset(), plan.values.bytes(),
             barriers_offset(variant, variant.schedule.stages)),
      wave_(wave_index(b)) {}

void HopperPipeline::for_each_work(const std::function<void(const Work&)>& body) {
  b.when(equal(thread_index(b), 0), [&] {
    for (const Ring* ring : {&queries, &keys, &values}) {
      ring->initialize(kWarpgroupWaves * kLanes, variant.schedule.waves * kLanes);
    }
  });
  ir::barrier(b);
  await_previous_kernel(b);
  // Only our own combine is asked to start early.
  b.when(argument(b, &KernelArgs::splits) > 1, [&] { let_next_kernel_start(b); });

  const Footprint needs = footprint(variant);
  const auto set_registers = [&](const char* direction, int count) {
    if (needs.copy_registers == 0) return;
    b.assembly(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", direction, count), "", {}, {});
  };
  const auto copy = [&] {
    set_registers("dec", needs.copy_registers);
    each_work([&](const Work& work) { b.when(work.has_keys, [&] { copy_work(work); }); });
    b.assembly("cp.async.wait_all;", "~{memory}", {}, {});
  };
  const auto compute = [&] {
    set_registers("inc", needs.register_budget);
    begin_computing();
    each_work(body);
  };
  b.when(wave_ < kWarpgroupWaves, copy, compute);
}

void HopperPipeline::each_work(const std::function<void(const Work&)>& body) const {
  const auto visit = [&](Value grid_x, Value grid_y) {
    const Work work(variant, grid_x, grid_y);
    b.when(work.rows > 0, [&] { body(work); });
  };
  const Value me = workgroup_index(b, ir::Axis::kX);
  if (!variant.schedule.persistent) return visit(me, workgroup_index(b, ir::Axis::kY));

  const Value workgroups = b.op("nvvm.read.ptx.sreg.nctaid.x", {ir::kI32}, {})[0];
  const Value tiles = argument(b, &KernelArgs::row_tiles);
  const Value per_tile = argument(b, &KernelArgs::splits) * argument(b, &KernelArgs::heads_kv);
  const Value pairs_per_sequence = ceil_div(tiles, 2) * per_tile;
  const Value pairs = pairs_per_sequence * argument(b, &KernelArgs::batch);
  b.loop(0, 2 * ceil_div(pairs, workgroups), 1, [&](Value round) {
    const auto dealt = deal(round, me, workgroups, pairs);
    const Value pair = dealt.pair, is_light = dealt.half > 0, exists = dealt.half < 2;
    const Value heavy = pair % pairs_per_sequence / per_tile;
    const Value tile = select(is_light, tiles - 1 - heavy, heavy);
    // The middle one of an odd number of tiles is its own partner.
    b.when(exists & ((is_light ^ 1) | differ(tile, heavy)),
           [&] { visit(tile * per_tile + pair % per_tile, pair / pairs_per_sequence); });
  });
}

void HopperPipeline::barrier() {
  b.assembly(fmt::format("bar.sync {}, {};", kComputeBarrier, variant.schedule.waves * kLanes), "~{memory}",
             {}, {});
}

void HopperPipeline::copy_queries(const Work& work) {
  const CopyPlan& copy = plan.copy;
  const Value lane = lane_index(b);
  queries.wait_until_empty();
  const Value first_row = wave_ * copy.rows_at_once() + lane / copy.lanes_per_row;
  b.loop(first_row, plan.queries.rows, kWarpgroupWaves * copy.rows_at_once(), [&](Value index) {
    const Row row = work.row(index);
    copy_row(plan.queries, queries.offset() + plan.queries.offset(index, copy.first_byte(lane)),
             Tensor(b, &KernelArgs::q).row(work.sequence.first_token + row.position, row.head));
  });
  queries.publish();
}

// In the order in which their stages come free.
void HopperPipeline::copy_work(const Work& work) {
  const CopyPlan& copy = plan.copy;
  const Value lane = lane_index(b);
  const KvSource source(
      variant, work, look_up_plan(copy),
      wave_ * copy.keys + copy.first_row(lane) + lane % copy.lanes_per_row * copy.rows_at_once());
  const int lag = variant.schedule.value_lag();
  // Of the block before and of this one. Page ids are read a block early, to hide their latency.
  const Values first_pages = source.look_up(work.blocks.begin);
  TileVar pages({first_pages, first_pages});
  copy_queries(work);
  b.loop(work.blocks.begin, work.blocks.end + lag, 1, [&](Value block) {
    const Tile known = pages.get();
    pages.set({known[1], source.look_up(block + 1)});
    b.when(block < work.blocks.end,
           [&] { copy_block(keys, plan.keys, source.rows(Operand::kKeys, block, known[1])); });
    b.when(block - lag >= work.blocks.begin, [&] {
      copy_block(values, plan.values, source.rows(Operand::kValues, block - lag, known[1 - lag]));
    });
  });
}

void HopperPipeline::copy_block(Ring& ring, const SharedTile& tile, const std::vector<KvRow>& looked_up) {
  const CopyPlan& copy = plan.copy;
  const Value lane = lane_index(b);
  ring.wait_until_empty();
  for (int index = 0; index < copy.rows_per_lane(); ++index) {
    const int offset = copy.row_offset(index);
    const Value source =
        address_from_lane(looked_up[offset / kLanes].base, index % copy.lanes_per_row, copy.lanes_per_row);
    // The swizzle repeats every 8 rows.
    const Value row = wave_ * copy.keys + copy.first_row(lane) + offset % 8;
    copy_row(tile,
             ring.offset() + tile.offset(row, copy.first_byte(lane)) + offset / 8 * 8 * tile.panel_bytes,
             source);
  }
  ring.publish();
}

void HopperPipeline::copy_row(const SharedTile& tile, Value first_chunk, Value row_address) const {
  const Values operands = {shared_address(first_chunk),
                           step(row_address, plan.copy.first_byte(lane_index(b)), 1)};
  for (int byte = 0; byte < tile.row_bytes; byte += plan.copy.bytes_at_once()) {
    b.assembly(fmt::format("cp.async.cg.shared.global [$0+{}], [$1+{}], 16;", tile.offset(0, byte), byte),
               "r,l,~{memory}", {}, operands);
  }
}

Value HopperPipeline::matrix_origin(const SharedTile& tile, Value tile_offset, Value first_row) const {
  const Value lane = lane_index(b);
  return tile_offset + tile.offset(first_row + lane % 16, lane / 16 * kChunkBytes);
}

Values HopperPipeline::load_matrix(const SharedTile& tile, Value first, int row, int column,
                                   bool transpose) const {
  const Value offset = tile.advance(first, row, column * element_bytes(variant.problem.dtype));
  return b.intrinsic(fmt::format("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", transpose ? ".trans" : ""),
                     Builder::Types(4, ir::kI32), {b.shared_pointer(offset)});
}

std::vector<std::vector<Values>> HopperPipeline::take_queries() {
  queries.wait_until_full();
  const Value first = matrix_origin(plan.queries, queries.offset(), first_row());
  std::vector<std::vector<Values>> operands(variant.schedule.rows_per_wave / 16);
  for (size_t part = 0; part < operands.size(); ++part) {
    for (int channel = 0; channel < variant.problem.head_dim; channel += 16) {
      operands[part].push_back(load_matrix(plan.queries, first, 16 * part, channel, false));
    }
  }
  queries.release();
  return operands;
}

Values HopperPipeline::weight_operand(const Tile& weights, int row, int key) {
  const Values &upper = weights[row / 8], &lower = weights[row / 8 + 1];
  return {upper[key / 8], lower[key / 8], upper[key / 8 + 1], lower[key / 8 + 1]};
}

}  // namespace attune
