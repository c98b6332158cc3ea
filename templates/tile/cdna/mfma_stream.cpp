#include "templates/tile/cdna/mfma_stream.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/integer.h"
#include "generator/wave.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

// How long before its MFMA a fragment is read: LDS's latency, with the other SIMDs' reads queued ahead.
constexpr int kReadAheadCycles = 128;
// The instruction with the doubled rate for fp8 takes this many fragments at once.
constexpr int kFp8Fragments = 4;

}  // namespace

void MfmaStream::add(const Tile& sum, const Tile& left, FragmentReader right, FragmentReader read_left,
                     bool is_gathered) {
  const int width = sum.layout.sum_width;
  Registers vectors(sum.lane_rows());
  for (int row = 0; row < sum.lane_rows(); ++row) {
    for (size_t first = 0; first < sum[row].size(); first += width)
      vectors[row].push_back(concat(std::span(sum[row]).subspan(first, width)));
  }
  const bool joins = has_double_rate() && left[0].size() % kFp8Fragments == 0;
  products_.push_back({vectors, left.registers, std::move(right), std::move(read_left),
                       joins ? kFp8Fragments : 1, is_gathered});
}

int MfmaStream::queued() const { return std::ranges::count(products_, false, &Product::emitted); }

std::vector<MfmaStream::Item> MfmaStream::items_of(Product& product) {
  std::vector<Item> items;
  for (int position = 0; position < std::ssize(product.fragments[0]); position += product.together) {
    for (int column = 0; column < std::ssize(product.sums[0]); ++column)
      items.push_back({&product, column, position});
  }
  return items;
}

void MfmaStream::read(const Item& item) const {
  Product& product = *item.product;
  const auto [place, is_new] = product.right.try_emplace({item.column, item.position});
  if (!is_new) return;
  if (product.is_gathered && item.column % 2 == 1) {
    place->second = product.words;
    return;
  }
  Values parts(product.together);
  for (int part = 0; part < product.together; ++part)
    parts[part] = product.read(item.column * size_, (item.position + part) * depth());
  place->second = product.words = concat(parts);
  if (!product.read_left || item.column > 0) return;
  for (int row = 0; row < std::ssize(product.fragments); ++row) {
    for (int position = item.position; position < item.position + product.together; ++position)
      product.fragments[row][position] = product.read_left(row * size_, position * depth());
  }
}

void MfmaStream::pick(const Item& item) const {
  if (!item.product->is_gathered) return;
  read(item);
  keep_order(b_);
  Value& fragment = item.product->right.at({item.column, item.position});
  fragment = gathered_fragment(fragment, item.column % 2);
}

void MfmaStream::multiply(const Item& item, const ir::Body& between) const {
  const auto& [product, column, position] = item;
  const int parts = product->together > 1 ? 1 : instructions_per_fragment();
  for (size_t row = 0; row < product->sums.size(); ++row) {
    Value& sum = product->sums[row][column];
    const Value left = concat(std::span(product->fragments[row]).subspan(position, product->together));
    for (int part = 0; part < parts; ++part) {
      if (between && (row > 0 || part > 0)) between();
      sum = mfma(product->right.at({column, position}), left, sum, part);
    }
  }
}

void MfmaStream::run(int products, ir::Deferred filler, const ir::Body& after_reads) {
  std::vector<Item> items;
  for (Product& product : products_) {
    if (product.emitted || products-- <= 0) continue;
    product.emitted = true;
    // Later products go first. That of a lagging stream then frees its left operand's registers before the
    // new block's sum needs them.
    const std::vector<Item> own = items_of(product);
    items.insert(items.begin(), own.begin(), own.end());
  }

  const int count = items.size();
  const int fragment_cycles =
      spec_.rows_per_wave * (items[0].product->together > 1 ? 2 : instructions_per_fragment());
  const int for_latency = std::min(
      ceil_div(kReadAheadCycles, fragment_cycles) + (spec_.spreads_copies ? 2 : 1), fragments_ahead_);
  // Even a lone MFMA's read must come before it.
  const int ahead = std::clamp(for_latency + spec_.read_ahead, 1, std::max(count - 1, 1));
  // With no lag the products run one by one, so the reads go on into the next that has started.
  const auto next = std::ranges::find(products_, false, &Product::emitted);
  if (spec_.spreads_copies && spec_.stages == 2 && next != products_.end())
    std::ranges::copy(items_of(*next), std::back_inserter(items));
  // A wave that is alone on its SIMD must fill the gap after every MFMA. `after_reads` must follow the
  // filler.
  const bool fills_all = spec_.spreads_copies;
  // After a short MFMA there is room only for the reads, so the filler goes between a fragment's MFMAs.
  const int mfmas_per_fragment = fragment_cycles / size_ / (items[0].product->together > 1 ? 2 : 1);
  const int inner_gaps = fills_all || size_ > 16 ? 0 : mfmas_per_fragment - 1;
  int gaps = fills_all ? count * mfmas_per_fragment : (count - ahead) * std::max(inner_gaps, 1);
  if (gaps == 0 || !spec_.interleaves) filler.place(filler.size());
  const auto fill_gap = [&] {
    if (gaps > 0) filler.place(ceil_div(filler.size(), gaps--));
  };
  const ir::Body between = [&] {
    keep_order(b_);
    fill_gap();
    keep_order(b_);
  };

  for (int index = -ahead; index < count; ++index) {
    keep_order(b_);
    // Each wait takes an issue slot, so one serves two fragments.
    if (fills_all && !items[0].product->is_gathered && ahead > 3 && fragments_ahead_ > 4 && index >= 0 &&
        index % 2 == 0 && index + 1 < count) {
      const Item& second = items[index + 1];
      b_.assembly("", "v", {}, {second.product->right.at({second.column, second.position})});
      keep_order(b_);
    }
    if (index >= 0) multiply(items[index], fills_all || inner_gaps > 0 ? between : nullptr);
    // An MFMA cannot read a register that the instruction before it wrote, so the next one's are picked
    // early.
    if (index >= -1 && index + 1 < count) pick(items[index + 1]);
    const bool reads = index + ahead < std::ssize(items);
    if (!reads && gaps == 0) continue;
    keep_order(b_);
    if (reads) read(items[index + ahead]);
    if (index >= 0 && inner_gaps == 0) fill_gap();
    if (index + ahead == count - 1 && after_reads) after_reads();
  }
  keep_order(b_);
}

void MfmaStream::drain() const {
  constexpr int kMostInOneNop = 16;
  const int wait_states = size_ / (has_double_rate() ? 2 : 4) + 4;
  for (int left = wait_states; left > 0; left -= kMostInOneNop) {
    b_.intrinsic("llvm.amdgcn.s.nop", {}, {b_.constant(ir::kI16, std::min(left, kMostInOneNop) - 1)});
  }
  keep_order(b_);
}

Registers MfmaStream::take() {
  Registers sums = products_.front().sums;
  products_.pop_front();
  for (Values& row : sums) row = concat(row).elements();
  return sums;
}

int MfmaStream::instructions_per_fragment() const {
  return is_fp8(spec_.type) ? 1 : kChunkBytes / traits(spec_.arch).mma_operand_bytes;
}

Value MfmaStream::mfma(Value left, Value right, Value sum, int part) const {
  const DataType dtype = spec_.type;
  const Value none = b_.i32(0);  // No broadcast between blocks or lanes, no scales, and e4m3.
  if (left.type().count > chunk_type(dtype).count) {
    return b_.intrinsic(
        fmt::format("llvm.amdgcn.mfma.scale.f32.{0}x{0}x{1}.f8f6f4", size_, depth() * kFp8Fragments),
        {sum.type()}, {left, right, sum, none, none, none, none, none, none})[0];
  }
  const bool bf16 = dtype == DataType::kBf16;
  const int parts = instructions_per_fragment(), words = left.type().count / parts;
  const char* suffix = is_fp8(dtype) ? ".fp8.fp8"
                       : parts == 1  ? (bf16 ? ".bf16" : ".f16")
                                     : (bf16 ? "bf16.1k" : "f16");
  const std::string name = fmt::format("rocdl.mfma.f32.{0}x{0}x{1}{2}", size_, depth() / parts, suffix);
  const ir::Type type =
      is_fp8(dtype) ? ir::kI64 : (bf16 && parts == 2 ? ir::kI16 : element_type(dtype))[2 * words];

  const auto operand = [&](Value fragment) { return slice(fragment, part * words, words).bits_as(type); };
  return b_.op(name, {sum.type()}, {operand(left), operand(right), sum, none, none, none})[0];
}

}  // namespace attune::inline kernel_parts
