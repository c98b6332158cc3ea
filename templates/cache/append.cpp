// Append: stores new tokens in the KV cache, as the last of their sequences or at given slots.
#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/bounds.h"
#include "templates/tile/elements.h"
#include "templates/utility.h"

namespace attune {
namespace {

// The last sequence that begins at or before `token`, which counts through the whole batch.
Value sequence_of(Value token) {
  Builder& b = token.builder();
  const Value offsets = argument(b, &KernelArgs::cu_seqlens_q);
  Var first(b.i32(0)), end(argument(b, &KernelArgs::batch));
  const auto bisect = [&] {
    const Value middle = (first.get() + end.get()) / 2;
    const Value begun = load_index(offsets, middle) <= token;
    first.set(select(begun, middle, first.get()));
    end.set(select(begun, end.get(), middle));
    return end.get() - first.get() > 1;
  };
  b.when(
      differ(offsets, 0), [&] { b.repeat(bisect); },
      [&] { first.set(token / argument(b, &KernelArgs::seqlen_q)); });
  return first.get();
}

Value quantize(const Problem& problem, Value chunk, Value descale) {
  const bool fnuz = problem.kv_dtype() == DataType::kE4m3fnuz;
  const double largest = fnuz ? 240 : 448;
  Values values = chunk_to_f32(chunk, problem.output_dtype());
  for (Value& value : values) {
    // NaN fails these comparisons, and stays NaN.
    value = value / descale;
    value = select(value > largest, largest, select(value < -largest, -largest, value));
    // What rounds to 0 loses its sign, since FNUZ's NaN has the bits of -0.
    if (fnuz) value = select(magnitude(value) <= 0x1p-11, 0, value);
  }
  return concat(round_to_words(values, problem.kv_dtype()));
}

// One chunk of one new row, and the slot in the cache that it goes to.
struct Piece {
  const Problem& problem;
  Value sequence, new_token, head, chunk;
  Value outer, slot;

  Value load(TensorArg AppendArgs::* field, HeadValuesArg KernelArgs::* descale) const {
    Builder& b = head.builder();
    const Tensor from(b, field);
    const Value row = step(from.row(new_token, head), sequence, from.outer_stride_bytes);
    const Value loaded = b.load(chunk_type(problem.output_dtype()), step(row, chunk, kTensorAlignmentBytes));
    return is_fp8(problem.kv_dtype()) ? quantize(problem, loaded, load_head_value(descale, sequence, head))
                                      : loaded;
  }

  Value row(TensorArg KernelArgs::* field, Value token) const {
    const Tensor to(head.builder(), field);
    return step(to.row(token, head), outer, to.outer_stride_bytes);
  }
};

void store_key(const Piece& piece) {
  Builder& b = piece.head.builder();
  const Value offset_bytes = piece.chunk * (kChunkChannels * element_bytes(piece.problem.kv_dtype()));
  const Value group_stride_bytes = piece.problem.layout == KvLayout::kVectorized
                                       ? argument(b, &KernelArgs::k_group_stride_bytes)
                                       : b.i32(16);
  b.store(step(piece.row(&KernelArgs::k, piece.slot),
               offset_bytes / 16 * group_stride_bytes + offset_bytes % 16, 1),
          piece.load(&AppendArgs::new_k, &KernelArgs::k_descale));
}

void store_value(const Piece& piece) {
  Builder& b = piece.head.builder();
  const int bytes = element_bytes(piece.problem.kv_dtype()), group = 16 / bytes;
  const Value chunk = piece.load(&AppendArgs::new_v, &KernelArgs::v_descale);
  if (piece.problem.layout == KvLayout::kRows) {
    b.store(step(piece.row(&KernelArgs::v, piece.slot), piece.chunk, kChunkChannels * bytes), chunk);
    return;
  }
  const Value first_channel = step(piece.row(&KernelArgs::v, piece.slot / group), piece.slot % group, bytes);
  const Value stride_bytes = argument(b, &KernelArgs::v_channel_stride_bytes);
  const Value elements = chunk.bits_as((bytes == 1 ? ir::kI8 : ir::kI16)[kChunkChannels]);
  for (int channel = 0; channel < kChunkChannels; ++channel) {
    b.store(step(first_channel, (piece.chunk * kChunkChannels + channel) * stride_bytes, 1),
            elements.element(channel));
  }
}

void store(const Piece& piece) {
  Builder& b = piece.head.builder();
  const Problem& problem = piece.problem;
  b.when(piece.chunk < problem.head_dim / kChunkChannels, [&] { store_key(piece); });
  if (problem.v_in_k) return;
  const Value has_values = differ(Tensor(b, &AppendArgs::new_v).address, 0);
  b.when((piece.chunk < problem.head_dim_v / kChunkChannels) & has_values, [&] { store_value(piece); });
}

// A token that has no slot in its sequence's own room, or no page in the pool, is dropped.
void append_chunk(const Problem& problem, Value token, Value head, Value chunk) {
  Builder& b = token.builder();
  const Value sequence = sequence_of(token);
  const QueryBounds added(sequence);
  const KeyBounds keys(problem, sequence, /*is_written=*/true);
  const Value position = token - added.tokens_before, key = keys.count - added.count + position;
  b.when((position >= 0) & (position < added.fitting) & (key >= 0) & (key < keys.fitting), [&] {
    Piece piece{problem, sequence, added.first_token + position, head,
                chunk,   sequence, keys.first_token + key};
    if (!problem.paged()) return store(piece);
    const Value table = step(argument(b, &KernelArgs::block_table), sequence,
                             argument(b, &KernelArgs::block_table_stride_bytes));
    piece.outer = load_index(table, keys.first_page + piece.slot / page_size(b, problem));
    piece.slot = piece.slot % page_size(b, problem);
    b.when((piece.outer >= 0) & (piece.outer <= argument(b, &KernelArgs::last_page)), [&] { store(piece); });
  });
}

// A slot outside the pool is skipped. The pool has fewer than 2^31.
void store_at_slot(const Problem& problem, Value token, Value head, Value chunk) {
  Builder& b = token.builder();
  const Value given = b.load(ir::kI64, step(argument(b, &AppendArgs::slots), token, sizeof(int64_t)));
  const Value tokens = page_size(b, problem);
  const Value slots = (argument(b, &KernelArgs::last_page) + 1) * tokens;
  b.when((given >= 0) & (given < slots.to(ir::kI64)), [&] {
    const Value slot = given.to(ir::kI32);
    store({problem, b.i32(0), token, head, chunk, slot / tokens, slot % tokens});
  });
}

}  // namespace

void append(Builder& b, const Problem& problem) {
  const ir::Entry entry{.name = kAppendEntry,
                        .threads = kUtilityThreads,
                        .argument_bytes = sizeof(AppendArgs),
                        .workgroups_per_unit = kUtilityWorkgroupsPerUnit};
  b.kernel(entry, [&] {
    const int threads_per_row = append_threads_per_row(problem);
    const Value thread = workgroup_index(b, ir::Axis::kX) * kUtilityThreads + thread_index(b);
    const Value row = thread / threads_per_row, heads = argument(b, &KernelArgs::heads_kv);
    await_previous_kernel(b);
    const Value token = row / heads, head = row % heads, chunk = thread % threads_per_row;
    b.when(token < argument(b, &AppendArgs::tokens), [&] {
      const auto by_length = [&] { append_chunk(problem, token, head, chunk); };
      if (!problem.paged()) return by_length();
      b.when(
          differ(argument(b, &AppendArgs::slots), 0), [&] { store_at_slot(problem, token, head, chunk); },
          by_length);
    });
  });
}

}  // namespace attune
