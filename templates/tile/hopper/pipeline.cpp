#include "templates/tile/hopper/pipeline.h"

#include <fmt/format.h>

#include <array>

#include "core/integer.h"
#include "generator/wave.h"
#include "templates/tile/elements.h"
#include "templates/tile/hopper/conversion.h"
#include "templates/tile/staging.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kLanes = 32;
constexpr int kComputeBarrier = 1;
constexpr int kValuesAtOnce = kChunkBytes / sizeof(float);
// How cp.async takes a row.
constexpr CopyPlan kRowCopy{.lanes = kLanes, .lanes_per_row = 8};

// A copying thread has too few registers to look up all its rows. So the lanes that copy the same rows look
// up one each, and then each gives the others its address.
CopyPlan look_up_plan(const CopyPlan& copy) {
  const int rows = round_up(copy.rows, kLanes);
  return {.lanes = kLanes, .lanes_per_row = 1, .rows = rows, .span = rows, .gathered = true};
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

// One stage, which follows its barriers.
Ring message_ring(Builder& b, int offset) { return {b, 1, offset + Ring::kBarrierBytesPerStage, 0, offset}; }

}  // namespace

HopperPipeline::HopperPipeline(Builder& b, const TargetSpec& spec, const Occupancy& occupancy)
    : Target(spec, wave_index(b) - kWarpgroupWaves),
      occupancy_(occupancy),
      broadcast_(message_ring(b, occupancy.shared_bytes - barrier_bytes(spec))),
      post_(message_ring(b, occupancy.shared_bytes - barrier_bytes(spec) + kBroadcastBytes)) {
  int offset = 0, barriers = occupancy.shared_bytes;
  for (const SharedLayout& tile : plan.held) {
    barriers -= 2 * Ring::kBarrierBytesPerStage;
    offset = held_.emplace_back(b, plan.held_stages, offset, tile.bytes(), barriers).end_offset();
  }
  barriers = occupancy.shared_bytes - barrier_bytes(spec) + kBroadcastBytes + kPostBytes;
  for (const SharedLayout& tile : plan.blocks) {
    streams.emplace_back(b, spec.stages, offset, tile.bytes(), barriers);
    if (plan.overlaid) continue;
    offset = streams.back().end_offset();
    barriers += spec.stages * Ring::kBarrierBytesPerStage;
  }
}

void HopperPipeline::run(const Roles& roles) {
  b.when(equal(thread_index(b), 0), [&] {
    for (const auto rings :
         {std::span(held_), std::span(streams).first(plan.overlaid ? 1 : streams.size())}) {
      for (const Ring& ring : rings) ring.initialize(kWarpgroupWaves * kLanes, spec.waves * kLanes);
    }
    broadcast_.initialize(kWarpgroupWaves * kLanes, kWarpgroupWaves * kLanes);
    post_.initialize(kWarpgroupWaves * kLanes, spec.waves * kLanes);
  });
  ir::barrier(b);
  await_previous_kernel(b);
  if (roles.prologue) roles.prologue();

  const auto set_registers = [&](const char* direction, int count) {
    if (occupancy_.copy_registers == 0) return;
    b.assembly(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", direction, count), "", {}, {});
  };
  const auto copy = [&] {
    set_registers("dec", occupancy_.copy_registers);
    roles.for_each_sweep([&](const Sweep& sweep) {
      if (plan.through_registers) return stage_sweep(sweep);
      plan.arrivals.empty() ? copy_sweep(sweep) : convert_sweep(sweep);
    });
    b.assembly("cp.async.wait_all;", "~{memory}", {}, {});
  };
  const auto compute = [&] {
    set_registers("inc", occupancy_.register_budget);
    begin_computing();
    roles.compute();
  };
  b.when(wave < 0, copy, compute);
}

// All wait. After a loop that only one lane runs, ptxas would keep nothing in uniform registers.
void HopperPipeline::send(const Ring& ring, const std::function<Values()>& make) const {
  ring.wait_until_empty();
  b.when(equal(thread_index(b), 0), [&] {
    const Values words = make();
    for (size_t first = 0; first < words.size(); first += kValuesAtOnce) {
      Values chunk(kValuesAtOnce, words[first]);
      std::copy_n(words.begin() + first, std::min(chunk.size(), words.size() - first), chunk.begin());
      b.store_shared(ring.offset() + first * sizeof(int32_t), concat(chunk));
    }
  });
  // Each thread counts, so that none can fall a whole message behind.
  ring.announce();
}

Values HopperPipeline::receive(Ring& ring, int count) const {
  ring.wait_until_full();
  Values words;
  for (int first = 0; first < count; first += kValuesAtOnce) {
    for (Value word :
         b.load_shared(ir::kI32[kValuesAtOnce], ring.offset() + first * sizeof(int32_t)).elements())
      words.push_back(word);
  }
  words.resize(count);
  for (Value& word : words) word = first_lane(word);
  ring.release();
  return words;
}

Value HopperPipeline::broadcast(const std::function<Value()>& make) {
  send(broadcast_, [&] { return Values{make()}; });
  return receive(broadcast_, 1)[0];
}

void HopperPipeline::post(const Values& words) {
  require(std::ssize(words) <= kMostPostedWords, "a post has room for only so many words",
          ir::Site::current());
  send(post_, [&] { return words; });
  post_.advance();
}

Values HopperPipeline::collect(int count) { return receive(post_, count); }

void HopperPipeline::barrier() {
  b.assembly(fmt::format("bar.sync {}, {};", kComputeBarrier, spec.waves * kLanes), "~{memory}", {}, {});
}

void HopperPipeline::copy_held(const Sweep& sweep) {
  for (size_t index = 0; index < held_.size(); ++index) {
    const bool widens = spec.held[index].type != spec.type;
    Ring& ring = held_[index];
    ring.wait_until_empty();
    const int columns = spec.held[index].columns, at_once = kWarpgroupWaves * kRowCopy.rows_at_once();
    const Value lane = lane_index(b),
                own_row = copying_wave() * kRowCopy.rows_at_once() + kRowCopy.first_row(lane);
    // As for a block, the lanes that copy the same rows each find the address of one.
    for (int first = 0; first < spec.rows; first += at_once * kRowCopy.lanes_per_row) {
      const Value found =
          sweep.held[index](min(own_row + first + lane % kRowCopy.lanes_per_row * at_once, spec.rows - 1));
      for (int more = first; more < std::min(first + at_once * kRowCopy.lanes_per_row, spec.rows);
           more += at_once) {
        const Value address = address_from_lane(found, (more - first) / at_once, kRowCopy.lanes_per_row);
        if (widens) {
          widen_row(static_cast<int>(index), own_row + more, address);
          continue;
        }
        // The swizzle repeats every 8 rows.
        copy_row(plan.held[index], ring.offset() + more * plan.held[index].panel_bytes, own_row, address,
                 columns, sweep.used_rows ? own_row < *sweep.used_rows - more : b.constant(ir::kBool, 1));
      }
    }
    widens ? publish_stores(ring) : ring.publish();
  }
}

void HopperPipeline::widen_row(int index, Value row, Value address) const {
  const SharedLayout& tile = plan.held[index];
  const int columns = spec.held[index].columns;
  const Value lane = lane_index(b);
  for (int first = 0; first * element_bytes() < tile.row_bytes; first += kRowCopy.columns_at_once()) {
    const Value column = kRowCopy.first_column(lane) + first;
    const Value chunk =
        b.load(chunk_type(spec.held[index].type), step(address, kRowCopy.column(lane, first, columns), 1));
    b.store_shared(held_[index].offset() + tile.offset(row, column * element_bytes()),
                   widen_fp8(select(column < columns, chunk, 0), spec.type));
  }
}

void HopperPipeline::publish_stores(Ring& ring) const {
  // wgmma does not otherwise see ordinary stores.
  if (spec.matrix_rows == kWgmmaRows) b.assembly("fence.proxy.async.shared::cta;", "~{memory}", {}, {});
  ring.publish_stores();
}

RowAddresses HopperPipeline::addresses_of(const Sweep& sweep) const {
  const CopyPlan& copy = plan.copy;
  const Value lane = lane_index(b);
  const Value own_row = copy.first_row(lane) + lane % copy.lanes_per_row * copy.rows_at_once();
  // The lookup's plan adds the lane's index to this.
  return {sweep, look_up_plan(copy), copying_wave() * copy.rows + own_row - lane};
}

// Blocks are copied in the order in which their stages come free, so a stream that lags is copied late too.
void HopperPipeline::copy_sweep(const Sweep& sweep) {
  const BlockList& blocks = sweep.blocks;
  const RowAddresses addresses = addresses_of(sweep);
  const int most_lag = plan.overlaid ? 0 : spec.lag();
  // Page ids are read a block early, to hide their latency.
  const Values first_pages = addresses.look_up(blocks.begin);
  Vars pages_before(first_pages), pages_now(first_pages);
  copy_held(sweep);
  b.loop(blocks.begin, blocks.end + most_lag, 1, [&](Value block) {
    const std::array pages_by_lag = {addresses.in_pool(pages_now.get()), pages_before.get()};
    pages_now.set(addresses.look_up(block + 1));
    pages_before.set(pages_by_lag[0]);
    for (int stream = 0; stream < (plan.overlaid ? 1 : std::ssize(streams)); ++stream) {
      const int lag = spec.streams[stream].lag, row_bytes = spec.streams[stream].columns * element_bytes();
      // The loop is longer than the list by the most lag, so each stream can be outside it at only one end.
      b.when(stream == 0 || lag < most_lag ? block < blocks.end : block - lag >= blocks.begin, [&] {
        std::vector<RowAddress> rows = addresses.rows(stream, row_bytes, block - lag, pages_by_lag[lag]);
        if (const int skipped = spec.streams[stream].first_column; skipped > 0)
          for (RowAddress& row : rows) row.base = row.base + skipped * element_bytes();
        streams[stream].wait_until_empty();
        if (stream == 0) copy_values(sweep, block);
        if (spec.streams[stream].piece_bytes > 0) return copy_pieces(stream, rows[0].base);
        copy_block(plan.blocks[stream], streams[stream].offset(), spec.streams[stream].columns, rows);
        streams[stream].publish();
        if (stream == 0 && spec.streams.back().freed_late) prefetch(spec.streams.back(), rows);
      });
    }
  });
}

void HopperPipeline::prefetch(const StreamSpec& stream, const std::vector<RowAddress>& looked_up) const {
  constexpr int kLineBytes = 128;
  const CopyPlan& copy = plan.copy;
  // Past the wave's rows, lanes have looked up the next wave's.
  b.when(lane_index(b) % copy.lanes_per_row * copy.rows_at_once() < copy.rows, [&] {
    for (const RowAddress& row : looked_up) {
      for (int column = 0; column < stream.columns; column += kLineBytes / element_bytes()) {
        b.assembly(
            fmt::format("prefetch.global.L2 [$0+{}];", (stream.first_column + column) * element_bytes()), "l",
            {}, {row.base});
      }
    }
  });
}

// Each wave converts the rows that it copied, so it waits for no other.
void HopperPipeline::convert_sweep(const Sweep& sweep) {
  const BlockList& blocks = sweep.blocks;
  const RowAddresses addresses = addresses_of(sweep);
  const auto arrival = [&](int stream) {
    int offset = streams.back().end_offset();
    for (int other = 0; other < stream; ++other) offset += plan.arrivals[other].bytes();
    return SharedTile{plan.arrivals[stream], b.i32(offset)};
  };
  const auto fetch = [&](int stream, Value block, const Values& pages) {
    const int row_bytes = spec.streams[stream].columns;
    b.when(block < blocks.end, [&] {
      without_hoisting(b, [&] {
        const std::vector<RowAddress> rows = addresses.rows(stream, row_bytes, block, pages);
        const auto copy = [&](bool in_halves) {
          copy_block(plan.arrivals[stream], arrival(stream).offset, row_bytes / 2, rows, in_halves);
        };
        // A row of fp8 need only begin at a multiple of 8 bytes.
        const Value offset = rows[0].base.bits_as(ir::kI32[2]).element(0) & (kChunkBytes - 1);
        b.when(b.rarely(any_lane(differ(offset, 0))), [&] { copy(true); }, [&] { copy(false); });
      });
    });
    b.assembly("cp.async.commit_group;", "~{memory}", {}, {});
  };
  const Values first_pages = addresses.in_pool(addresses.look_up(blocks.begin));
  Vars next_pages(addresses.look_up(blocks.begin + 1));
  for (int stream = 0; stream < std::ssize(streams); ++stream) fetch(stream, blocks.begin, first_pages);
  without_hoisting(b, [&] { copy_held(sweep); });
  b.loop(blocks.begin + 1, blocks.end + 1, 1, [&](Value next) {
    const Values pages = addresses.in_pool(next_pages.get());
    next_pages.set(addresses.look_up(next + 1));
    for (int stream = 0; stream < std::ssize(streams); ++stream) {
      streams[stream].wait_until_empty();
      b.assembly(fmt::format("cp.async.wait_group {};\nbar.warp.sync -1;", streams.size() - 1), "~{memory}",
                 {}, {});
      without_hoisting(b, [&] {
        (spec.streams[stream].stays_narrow ? transpose_rows : widen_rows)(
            arrival(stream), {plan.blocks[stream], streams[stream].offset()},
            copying_wave() * kConvertedRows);
      });
      publish_stores(streams[stream]);
      b.assembly("bar.warp.sync -1;", "~{memory}", {}, {});
      fetch(stream, next, pages);
    }
  });
}

void HopperPipeline::stage_sweep(const Sweep& sweep) {
  copy_held(sweep);
  Staging staging(spec, plan, sweep, copying_wave(), /*blank_lagging=*/false);
  b.loop(sweep.blocks.begin + 1, sweep.blocks.end + 1, 1, [&](Value next) {
    staging.move_on();
    staging.look_up(next + 1);
    for (size_t stream = 0; stream < streams.size(); ++stream) {
      streams[stream].wait_until_empty();
      staging.write(stream, streams[stream].offset());
      publish_stores(streams[stream]);
      staging.load(stream, next);
    }
  });
}

// They share the first stream's barriers, and follow all the tiles.
Value HopperPipeline::values_offset() const {
  return streams[0].stage() * plan.value_bytes +
         (plan.tile_bytes(spec.stages) - spec.stages * plan.value_bytes);
}

// Each value has a list of its own, in the order in which the lanes read it.
void HopperPipeline::copy_values(const Sweep& sweep, Value block) const {
  constexpr int kThreads = kWarpgroupWaves * kLanes;
  const int count = spec.row_values * spec.block_rows;
  for (int first = 0; first < count; first += kThreads) {
    const Value place = (thread_index(b) + first) % count;
    const Value row = plan.layout.column_at(place % spec.block_rows, kValuesAtOnce);
    const Value values = sweep.source.values_of(sweep.blocks.first_row(block) + row,
                                                sweep.blocks.matrix ? sweep.blocks.matrix(block) : Value());
    b.assembly("cp.async.ca.shared.global [$0], [$1], 4;", "r,l,~{memory}", {},
               {shared_address(values_offset() + place * sizeof(float)),
                step(values, place / spec.block_rows, sizeof(float))});
  }
}

ColumnValues HopperPipeline::row_values(int index) const {
  const Value own = values_offset() + plan.layout.lane_in_row(lane_index(b)) * kChunkBytes;
  Values all;
  for (int place = 0; place < spec.block_rows; place += kValuesAtOnce * plan.layout.lanes_per_row) {
    const Value some =
        b.load_shared(ir::kF32[kValuesAtOnce], own + (index * spec.block_rows + place) * sizeof(float));
    for (Value value : some.elements()) all.push_back(value);
  }
  return [all](int element) { return all[element]; };
}

void HopperPipeline::copy_block(const SharedLayout& tile, Value tile_offset, int columns,
                                const std::vector<RowAddress>& looked_up, bool in_halves) const {
  const CopyPlan& copy = plan.copy;
  for (int index = 0; index < copy.rows_per_lane(); ++index) {
    const int offset = copy.row_offset(index);
    const Value source =
        address_from_lane(looked_up[offset / kLanes].base, index % copy.lanes_per_row, copy.lanes_per_row);
    // The swizzle repeats every 8 rows.
    const Value row = copying_wave() * copy.rows + copy.first_row(lane_index(b)) + offset % 8;
    copy_row(tile, tile_offset + offset / 8 * 8 * tile.panel_bytes, row, source, columns, /*is_used=*/{},
             in_halves);
  }
}

// Each copy takes one piece of a group of rows, which is contiguous both in global memory and in its panel.
void HopperPipeline::copy_pieces(int stream, Value looked_up) {
  const StreamSpec& matrix = spec.streams[stream];
  const SharedLayout& tile = plan.blocks[stream];
  const int lanes_per_row = matrix.piece_bytes / kChunkBytes, group_rows = kLanes / lanes_per_row;
  const Value lane = lane_index(b), source = step(address_from_lane(looked_up, 0, kLanes), lane, kChunkBytes);
  const Value first =
      streams[stream].offset() +
      tile.offset(copying_wave() * plan.copy.rows + lane / lanes_per_row, lane % lanes_per_row * kChunkBytes);
  for (int row = 0; row < plan.copy.rows; row += group_rows) {
    for (int byte = 0; byte < tile.row_bytes; byte += matrix.piece_bytes) {
      b.assembly(fmt::format("cp.async.cg.shared.global [$0+{}], [$1+{}], {};", tile.offset(row, byte),
                             row * tile.row_bytes + matrix.offset_bytes(byte), kChunkBytes),
                 "r,l,~{memory}", {}, {shared_address(first), source});
    }
  }
  streams[stream].publish();
}

void HopperPipeline::copy_row(const SharedLayout& tile, Value tile_offset, Value row, Value address,
                              int columns, std::optional<Value> is_used, bool in_halves) const {
  const int element = element_bytes(), chunk_bytes = kChunkElements * element;
  const Value lane = lane_index(b), own = kRowCopy.first_column(lane);
  const Value first = tile_offset + tile.offset(row, own * element);
  for (int column = 0; column * element < tile.row_bytes; column += kRowCopy.columns_at_once()) {
    const int byte = column * element, panel = byte / tile.panel_bytes * tile.panel_stride_bytes();
    const bool whole = column + kRowCopy.columns_at_once() <= columns;
    const Value from = whole ? step(address, own, element)
                             : step(address, kRowCopy.column(lane, column, columns), element) - byte;
    Values operands = {shared_address(first ^ byte % tile.panel_bytes), from};
    if (is_used)
      operands.push_back(
          select(whole ? *is_used : *is_used & (own + column < columns), b.i32(chunk_bytes), 0));
    const int bytes = chunk_bytes / (in_halves ? 2 : 1);
    for (int part = 0; part < chunk_bytes; part += bytes) {
      b.assembly(
          fmt::format("cp.async.{}.shared.global [$0+{}], [$1+{}], {}{};", bytes == kChunkBytes ? "cg" : "ca",
                      panel + part, byte + part, bytes, is_used ? ", $2" : ""),
          is_used ? "r,l,r,~{memory}" : "r,l,~{memory}", {}, operands);
    }
  }
}

void HopperPipeline::begin_sweep(const Sweep& /*sweep*/) {
  held_tiles_.assign(held_.size(), {plan.layout.with_run(4 / element_bytes()), element_type(spec.type)});
  for (size_t index = 0; index < held_.size(); ++index) {
    held_[index].wait_until_full();
    if (!plan.in_registers(spec.held[index])) continue;
    const Factor factor{held(index), /*sums_over_rows=*/false};
    const Stored matrix = stored(factor);
    const Value origin = fragment_origin(matrix);
    Registers& rows = held_tiles_[index].registers = Registers(spec.rows_per_wave / 8);
    for (int row = 0; row < spec.rows_per_wave; row += 16) {
      for (int slab = 0; slab < slabs(factor); ++slab) {
        const Values words = load_fragment(matrix, origin, row, slab);
        for (int word = 0; word < 4; ++word) rows[row / 8 + word % 2].push_back(words[word]);
      }
    }
    held_[index].release();
  }
}

// In the extra last step only the streams that lag have products left.
void HopperPipeline::begin_step(std::optional<Value> block) {
  if (!block) end_sweep();
}

void HopperPipeline::end_sweep() {
  for (size_t index = 0; index < held_.size(); ++index) {
    if (!plan.in_registers(spec.held[index])) held_[index].release();
  }
}

void HopperPipeline::release(int stream) {
  const bool is_read_again = plan.overlaid && stream + 1 < std::ssize(streams);
  is_read_again ? streams[stream].advance() : streams[stream].release();
}

void HopperPipeline::free_blocks(const Pending& product) {
  for (int stream : freed_by(product)) release(stream);
}

// Pinned, or the rounding would sink past the next branch, and hold twice the registers across it.
Tile HopperPipeline::to_operand(const Tile& tile) const {
  Tile operand = rounded(tile);
  for (Values& row : operand.registers) {
    for (Value& word : row) word = pin(word);
  }
  return operand;
}

const Tile* HopperPipeline::in_registers(const Factor& left) const {
  if (left.place == Operand::Place::kRegisters) return &left.tile;
  return left.place == Operand::Place::kHeld && plan.in_registers(spec.held[left.index])
             ? &held_tiles_[left.index]
             : nullptr;
}

Values HopperPipeline::fragment_of(const Tile& tile, int row, int slab) {
  const Values &upper = tile[row / 8], &lower = tile[row / 8 + 1];
  return {upper[2 * slab], lower[2 * slab], upper[2 * slab + 1], lower[2 * slab + 1]};
}

HopperPipeline::Stored HopperPipeline::stored(const Factor& factor) const {
  const int index = factor.index;
  if (factor.place == Operand::Place::kHeld)
    return {plan.held[index], held_[index], false, factor.rows, factor.columns, element_bytes()};
  const int element = attune::element_bytes(spec.type_of(index));
  if (plan.transposes(spec.streams[index]))
    return {plan.blocks[index], streams[index], false, factor.columns, factor.rows, element};
  return {plan.blocks[index], streams[index], factor.sums_over_rows, factor.rows, factor.columns, element};
}

std::pair<int, int> HopperPipeline::slab_start(const Stored& matrix, int outer, int slab) const {
  const int depth = slab * kSlabBytes / matrix.element_bytes;
  return {matrix.rows.skip + (matrix.depth_is_rows ? depth : outer),
          (matrix.columns.skip + (matrix.depth_is_rows ? outer : depth)) * matrix.element_bytes};
}

Value HopperPipeline::fragment_origin(const Stored& matrix) const {
  const Value tile_offset = matrix.ring.offset(), first_byte = matrix.columns.first * element_bytes();
  const Value lane = lane_index(b), row = matrix.rows.first + lane % 16;
  return tile_offset + matrix.layout.offset(row, lane / 16 * kChunkBytes + first_byte);
}

// ldmatrix gives the four quarters of 16 stored rows of 32 bytes, the left two first.
Values HopperPipeline::load_fragment(const Stored& matrix, Value origin, int outer, int slab) const {
  const auto [row, byte] = slab_start(matrix, outer, slab);
  Values words = b.intrinsic(
      fmt::format("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", matrix.depth_is_rows ? ".trans" : ""),
      Builder::Types(4, ir::kI32), {b.shared_pointer(matrix.layout.advance(origin, row, byte))});
  if (matrix.depth_is_rows) std::swap(words[1], words[2]);
  return words;
}

}  // namespace attune::inline kernel_parts
