// Check: finds each sequence's first bad length, offset or page id. It checks each index before using it.
#include <climits>

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/bounds.h"
#include "templates/utility.h"

namespace attune {
namespace {

class Checker {
 public:
  Checker(Builder& b, const Problem& problem)
      : b_(b),
        problem_(problem),
        sequence_(workgroup_index(b, ir::Axis::kX)),
        finding_(Values(sizeof(BadIndex) / sizeof(int32_t), b.i32(0))) {}

  void check() {
    const Value queries = unpaged_length(kQueryOffsets, {&KernelArgs::seq_lens_q, Subject::kQueryLengths},
                                         argument(b_, &CheckArgs::tokens_q), b_.constant(ir::kBool, 1));
    expect(Subject::kQueryCount, sequence_, queries, 0, argument(b_, &KernelArgs::max_seqlen_q));
    Var first_page(b_.i32(0)), start(b_.i32(0));
    const Value tokens = problem_.paged()
                             ? paged_length(first_page)
                             : unpaged_length({&KernelArgs::cu_seqlens_k, Subject::kKeyOffsets}, kKeyLengths,
                                              argument(b_, &CheckArgs::tokens_kv), appending());
    read({&KernelArgs::kv_starts, Subject::kKeyStarts}, sequence_, start, 0, tokens);
    const Value keys = tokens - start.get();
    expect(Subject::kKeyCount, sequence_, keys, select(appending(), queries, 0),
           argument(b_, &KernelArgs::max_seqlen_kv));
    if (problem_.paged()) {
      b_.when(sound() & (queries > 0), [&] { check_pages(first_page.get(), start.get(), queries, keys); });
    }
    if (problem_.has_second_pool()) check_second_list(queries);
    if (problem_.tree_mask) check_tree_mask(queries, keys);
    b_.when(equal(lane_index(b_), 0), [&] { report(queries, tokens, start.get()); });
  }

 private:
  struct Array {
    uint64_t KernelArgs::* field;
    Subject subject;
  };
  static constexpr Array kQueryOffsets{&KernelArgs::cu_seqlens_q, Subject::kQueryOffsets};
  static constexpr Array kKeyLengths{&KernelArgs::seq_lens, Subject::kKeyLengths};

  Value sound() const { return equal(finding_.get()[0], 0); }
  Value appending() const { return differ(argument(b_, &CheckArgs::appending), 0); }
  Value has(const Array& array) const { return differ(argument(b_, array.field), 0); }

  void expect(Subject subject, Value index, Value value, const ir::Operand& least, Value most) {
    b_.when(sound() & ((value < least) | (value > most)), [&] {
      finding_.set({b_.i32(static_cast<int>(subject)), index, value, least.as(b_, ir::kI32), most});
    });
  }

  // Leaves `into` alone if the launch has no such array.
  void read(const Array& array, Value index, Var& into, const ir::Operand& least, Value most) {
    b_.when(has(array), [&] {
      into.set(load_index(argument(b_, array.field), index));
      expect(array.subject, index, into.get(), least, most);
    });
  }

  Value unpaged_length(const Array& offsets, const Array& lengths, Value tokens, Value is_written) {
    Var begin(b_.i32(0)), end(tokens);
    read(offsets, sequence_, begin, 0, tokens);
    // The backward pass gives each sequence all the rows up to the next offset, and finds it by their order.
    b_.when(problem_.backward() ? b_.constant(ir::kBool, 1) : equal(argument(b_, lengths.field), 0),
            [&] { read(offsets, sequence_ + 1, end, begin.get(), tokens); });
    Var length(end.get() - begin.get());
    read(lengths, sequence_, length, 0, length.get());
    b_.when(sound() & is_written, [&] {
      expect(lengths.subject, sequence_, length.get(), 0,
             unsigned_min(length.get(), short_of_next(offsets.field, lengths.field, sequence_)));
    });
    return length.get();
  }

  Value paged_length(Var& first_page) {
    const Array offsets{&KernelArgs::kv_indptr, Subject::kPageOffsets};
    const Value entries = argument(b_, &CheckArgs::page_ids_size), full = page_size(b_, problem_);
    Var end(entries), last(full);
    read(offsets, sequence_, first_page, 0, entries);
    read(offsets, sequence_ + 1, end, first_page.get(), entries);
    const Value pages = min(end.get() - first_page.get(), argument(b_, &CheckArgs::most_pages));
    b_.when(pages > 0, [&] {
      read({&KernelArgs::kv_last_page_len, Subject::kLastPageLengths}, sequence_, last, 1, full);
    });
    const Value uniform = argument(b_, &KernelArgs::seqlen_kv);
    Var length(select(uniform > 0, uniform, (pages - 1) * full + last.get()));
    read(kKeyLengths, sequence_, length, 0, length.get());
    return length.get();
  }

  // The pages that hold a key that some query may see, or a new one.
  void check_pages(Value first_page, Value start, Value queries, Value keys) {
    Var first_kept(b_.i32(0)), end(keys);
    if (problem_.key_mask) {
      b_.when(equal(argument(b_, &CheckArgs::appending), 0), [&] {
        const Range<Value> kept = kept_keys(sequence_, keys);
        first_kept.set(kept.begin);
        end.set(kept.end);
      });
    }
    const Value first = first_kept.get();
    const Value place = (problem_.corner == Corner::kTopLeft ? b_.i32(0) : keys - queries) - first;
    const Value begin =
        select(appending(), keys - queries, first + visible_keys(problem_, place, end.get() - first).begin);
    if (problem_.sink_tokens > 0) {
      const Value sinks_end = select(appending(), first, min(first + problem_.sink_tokens, end.get()));
      check_ids(first_page, {start + first, start + sinks_end});
    }
    check_ids(first_page, {start + begin, start + end.get()});
  }

  void check_ids(Value first_page, const Range<Value>& tokens) {
    const Value size = page_size(b_, problem_), last_id = argument(b_, &CheckArgs::pages) - 1;
    const Value table = step(argument(b_, &KernelArgs::block_table), sequence_,
                             argument(b_, &KernelArgs::block_table_stride_bytes));
    const Value end = select(tokens.begin < tokens.end, first_page + (tokens.end - 1) / size + 1, 0);
    check_entries(Subject::kPageIds, table, {first_page + tokens.begin / size, end}, last_id);
  }

  void check_second_list(Value queries) {
    const Value lengths = argument(b_, &CheckArgs::second_lengths);
    const Value room = argument(b_, &CheckArgs::second_list_size);
    Var length(room);
    b_.when(differ(lengths, 0), [&] { length.set(load_index(lengths, sequence_)); });
    expect(Subject::kSecondLengths, sequence_, length.get(), 0, room);
    b_.when(sound() & (queries > 0), [&] {
      const Value list = step(argument(b_, &CheckArgs::second_list), sequence_,
                              argument(b_, &CheckArgs::second_list_stride_bytes));
      check_entries(Subject::kSecondSlots, list, {b_.i32(0), length.get()},
                    argument(b_, &CheckArgs::second_pool_slots) - 1);
    });
  }

  // In a list of tokens, a negative entry is padding.
  void check_entries(Subject subject, Value table, const Range<Value>& entries, Value last_id) {
    Var first_bad(b_.i32(INT_MAX));
    b_.loop(entries.begin + lane_index(b_), entries.end, wave_size(b_.arch()), [&](Value entry) {
      const Value id = load_index(table, entry);
      first_bad.set(
          min(first_bad.get(),
              select(problem_.lists_tokens() ? id > last_id : (id < 0) | (id > last_id), entry, INT_MAX)));
    });
    const Value entry = reduce_lanes(first_bad.get(), ir::min);
    b_.when(entry < INT_MAX, [&] { expect(subject, entry, load_index(table, entry), 0, last_id); });
  }

  // A call that appends has no tree mask, and `read` then does nothing.
  void check_tree_mask(Value queries, Value keys) {
    const Value bytes = min((queries.to(ir::kI64) * keys.to(ir::kI64) + 7) >> 3, INT_MAX).to(ir::kI32);
    b_.when(bytes > 0, [&] {
      Var offset(b_.i32(0));
      read({&KernelArgs::tree_mask_offsets, Subject::kTreeMaskOffsets}, sequence_, offset, 0,
           argument(b_, &CheckArgs::tree_mask_bytes) - bytes);
    });
  }

  void report(Value queries, Value tokens, Value start) const {
    const auto write = [&](uint64_t CheckArgs::* array, Value index, Value value) {
      b_.store(step(argument(b_, array), index, sizeof(int32_t)), value);
    };
    const Values words = finding_.get();
    for (size_t word = 0; word < words.size(); ++word)
      write(&CheckArgs::findings, sequence_ * words.size() + word, words[word]);
    b_.when(has(kQueryOffsets), [&] {
      const Value begin = load_index(argument(b_, kQueryOffsets.field), sequence_);
      write(&CheckArgs::safe_cu_seqlens_q, sequence_, min(max(begin, 0), argument(b_, &CheckArgs::tokens_q)));
    });
    write(&CheckArgs::safe_seq_lens_q, sequence_, select(sound(), queries, 0));
    write(&CheckArgs::safe_seq_lens, sequence_, select(sound(), tokens, 0));
    write(&CheckArgs::safe_kv_starts, sequence_, select(sound(), start, 0));
  }

  Builder& b_;
  const Problem& problem_;
  Value sequence_;
  Vars finding_;  // The words of a BadIndex.
};

}  // namespace

void check_indices(Builder& b, const Problem& problem) {
  const ir::Entry entry{
      .name = kCheckEntry,
      .threads = wave_size(b.arch()),
      .argument_bytes = sizeof(CheckArgs),
      .workgroups_per_unit = kUtilityWorkgroupsPerUnit * kUtilityThreads / wave_size(b.arch())};
  b.kernel(entry, [&] {
    await_previous_kernel(b);
    Checker(b, problem).check();
  });
}

}  // namespace attune
