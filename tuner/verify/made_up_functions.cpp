#include "tuner/verify/made_up_functions.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/feature_args.h"
#include "core/integer.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/function_reference.h"

namespace attune {
namespace {

using expr::Element;
using expr::Op;

constexpr int kSampledPairs = 64;
constexpr int64_t kMostCheckedElements = 1 << 18, kMostTimedElements = 1 << 22;

double byte_of(BlockState state) { return static_cast<double>(state); }

// Halves the longest axis until they fit. Indices past it then share its last element.
std::vector<int> at_most(int64_t elements, std::vector<int> sizes) {
  while (std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies()) >
         static_cast<double>(elements)) {
    int& longest = *std::ranges::max_element(sizes);
    longest = ceil_div(longest, 2);
  }
  return sizes;
}

// How the functions use one captured tensor.
struct Use {
  std::vector<int> sizes;  // That its indices need.
  int token_axis = -1;     // The last whose index depends on the query or the key.
  bool must_be_positive = false;
};

// For each node, whether it depends on the query or the key.
std::vector<bool> depends_on_token(const expr::Graph& graph) {
  std::vector<bool> depends;
  for (const expr::Node& node : graph) {
    depends.push_back(node.op == Op::kQuery || node.op == Op::kKey || node.op == Op::kPosition ||
                      std::ranges::any_of(node.operands(), [&](int operand) { return depends[operand]; }));
  }
  return depends;
}

// For each node, whether it goes into a root, a logarithm or a divisor of floats.
std::vector<bool> must_be_positive(const expr::Graph& graph) {
  std::vector<bool> must(graph.size());
  for (size_t place = graph.size(); place-- > 0;) {
    const expr::Node& node = graph[place];
    if (node.op == Op::kLoad || node.op == Op::kAbs) continue;
    const bool all = must[place] || node.op == Op::kSqrt || node.op == Op::kLog || node.op == Op::kLog2;
    const bool divides =
        node.type == expr::Type::kFloat && (node.op == Op::kDivide || node.op == Op::kSoftcap ||
                                            node.op == Op::kFloorDivide || node.op == Op::kRemainder);
    for (int operand : node.operands()) must[operand] = must[operand] || all;
    if (divides) must[node.slots[1]] = true;
  }
  return must;
}

class Inventor {
 public:
  Inventor(const Problem& problem, const Shape& shape, Dice& dice, bool hostile)
      : problem_(problem),
        keys_(std::max(shape.seqlen_kv, 1)),
        pairs_(sample_pairs(shape, kSampledPairs)),
        dice_(dice),
        hostile_(hostile),
        values_(problem) {}

  FunctionValues invent() {
    draw_scalars();
    // In the graphs' order, so that a tensor of indices has its values before they are needed.
    std::array<bool, expr::kMaxTensors> drawn{};
    for (const Expression& function : {problem_.mask_mod, problem_.score_mod}) {
      for (const expr::Node& node : function.graph()) {
        if (node.op == Op::kLoad && !std::exchange(drawn[node.integer], true)) draw_tensor(node);
      }
    }
    if (problem_.score_mod) tame_floats();
    return std::move(values_);
  }

 private:
  Use use_of(const expr::Node& capture) const {
    Use use{std::vector(capture.arity, 1)};
    for (const Expression& function : {problem_.mask_mod, problem_.score_mod}) {
      const expr::Graph& graph = function.graph();
      const std::vector<bool> by_token = depends_on_token(graph), positive = must_be_positive(graph);
      FunctionReference reference(function, values_);
      for (size_t place = 0; place < graph.size(); ++place) {
        const expr::Node& node = graph[place];
        if (node.op != capture.op || node.type != capture.type || node.integer != capture.integer) continue;
        use.must_be_positive |= positive[place];
        for (int axis = 0; axis < node.arity; ++axis) {
          if (by_token[node.slots[axis]]) use.token_axis = std::max(use.token_axis, axis);
          for (const Pair& pair : pairs_) {
            reference(pair);
            const double reach = std::abs(reference.value_of(node.slots[axis])) + 1;
            use.sizes[axis] = static_cast<int>(std::clamp<double>(reach, use.sizes[axis], kMaxSeqlen));
          }
        }
      }
    }
    return use;
  }

  void draw_scalars() {
    for (int number = 0; number < expr::kMaxScalars; ++number) {
      if (values_.floats[number] != 0) values_.floats[number] = hostile_ ? dice_.uniform(0.6F, 3) : 2;
      if (values_.ints[number] == 0) continue;
      const Use use = use_of({.op = Op::kScalar, .type = expr::Type::kInt, .integer = number});
      const int any = dice_.pick({0, -dice_.between(1, 9), dice_.between(1, 9), dice_.between(1, keys_)});
      values_.ints[number] = !hostile_ ? ceil_div(keys_, 8) : use.must_be_positive ? std::abs(any) + 1 : any;
    }
  }

  void draw_tensor(const expr::Node& load) {
    Use use = use_of(load);
    for (int& size : use.sizes) {
      if (hostile_) size = dice_.pick({size, size, size + 3, size / 2 + 1, dice_.one_in(2) ? 1 : size});
    }
    HostArray& tensor = values_.tensors[load.integer].emplace(
        load.element, at_most(hostile_ ? kMostCheckedElements : kMostTimedElements, use.sizes), 0);
    if (load.type == expr::Type::kFloat) return draw_floats(tensor, use);
    if (load.type == expr::Type::kBool) {
      for (double& value : tensor.values) value = dice_.one_in(hostile_ ? 3 : 8) ? 0 : 1;
      return;
    }
    draw_integers(tensor, use);
    for (double& value : tensor.values) {
      if (load.element == Element::kU8) value = static_cast<uint8_t>(static_cast<int>(value));
      if (use.must_be_positive) value = std::max(std::abs(value), 1.0);
    }
  }

  void draw_floats(HostArray& tensor, const Use& use) {
    for (double& value : tensor.values) {
      const float any = use.must_be_positive || !hostile_ ? dice_.uniform(0.5F, 1.5F) : dice_.uniform(-2, 2);
      value = rounded(tensor.element, any);
    }
  }

  // Ids in runs, a few small values in no order, or places among the keys.
  void draw_integers(HostArray& tensor, const Use& use) {
    const int style = use.token_axis < 0 ? 2 : hostile_ ? dice_.pick({0, 0, 1, 2}) : 0;
    if (style != 0) {
      for (double& value : tensor.values) {
        value = style == 1 ? dice_.between(-2, 2)
                : hostile_ ? dice_.between(-2, keys_ + 1)
                           : dice_.between(keys_ / 8, keys_ / 2);
      }
      return;
    }
    const int mean_run = ceil_div(tensor.sizes[use.token_axis], hostile_ ? dice_.between(2, 6) : 8);
    std::vector<int> ids;
    for (int id = 0; std::ssize(ids) < tensor.sizes[use.token_axis]; ++id)
      ids.resize(ids.size() + dice_.between(mean_run / 2 + 1, mean_run + mean_run / 2 + 1), id);
    for (size_t offset = 0; offset < tensor.values.size(); ++offset) {
      const HostArray::Index index = tensor.index_of(offset);
      // A kernel that took another sequence's or head's ids would find their edges elsewhere.
      const int others = std::accumulate(index.begin(), index.end(), 0) - index[use.token_axis];
      tensor.values[offset] = ids[(index[use.token_axis] + (hostile_ ? 7 * others : 0)) % ids.size()];
    }
  }

  static float rounded(Element element, double value) {
    const auto single = static_cast<float>(value);
    if (element == Element::kF32) return single;
    return round_to(element == Element::kF16 ? DataType::kFp16 : DataType::kBf16, single);
  }

  double largest_score() const {
    FunctionReference reference(problem_.score_mod, values_);
    double largest = 0;
    for (const Pair& pair : pairs_) {
      const double score = reference(pair, 1).value;
      if (std::isfinite(score)) largest = std::max(largest, std::abs(score));
    }
    return largest;
  }

  // A slope near 1 would leave all the weight to a few keys. So each capture shrinks while that helps.
  void tame_floats() {
    constexpr double kGentleScore = 12, kFactor = 0.25;
    const auto tame = [&](auto& capture, const auto& shrink) {
      for (double before = largest_score(); before > kGentleScore;) {
        const auto kept = capture;
        shrink();
        const double after = largest_score();
        if (after > 0.9 * std::exchange(before, after)) return void(capture = kept);
      }
    };
    for (float& scalar : values_.floats) {
      if (scalar != 0) tame(scalar, [&] { scalar *= kFactor; });
    }
    for (std::optional<HostArray>& tensor : values_.tensors) {
      if (!tensor || type_of(tensor->element) != expr::Type::kFloat) continue;
      tame(*tensor, [&array = *tensor] {
        for (double& value : array.values) value = rounded(array.element, value * kFactor);
      });
    }
  }

  const Problem& problem_;
  int keys_;
  std::vector<Pair> pairs_;
  Dice& dice_;
  bool hostile_;
  FunctionValues values_;
};

// Sequences and heads share a map that would be too large.
std::vector<int> block_map_sizes(const Problem& problem, const Shape& shape, bool by_sequence, bool by_head) {
  const std::vector<int> blocks =
      at_most(kMostTimedElements, {std::max(ceil_div(shape.seqlen_q, problem.block_queries), 1),
                                   std::max(ceil_div(shape.seqlen_kv, problem.block_keys), 1)});
  const int64_t room = kMostTimedElements / blocks[0] / blocks[1];
  const int sequences = by_sequence && shape.batch <= room ? std::max(shape.batch, 1) : 1;
  return {sequences, by_head && shape.heads_q <= room / sequences ? shape.heads_q : 1, blocks[0], blocks[1]};
}

HostArray hostile_block_map(const Problem& problem, const Shape& shape, Dice& dice) {
  const bool by_sequence = !dice.one_in(3), by_head = !dice.one_in(3);
  std::vector<int> sizes = block_map_sizes(problem, shape, by_sequence, by_head);
  if (dice.one_in(6)) sizes[dice.between(2, 3)] = 1;
  if (dice.one_in(3)) sizes[dice.between(2, 3)] += 2;
  HostArray map(Element::kU8, sizes, 0);
  // Of eight blocks in a row, so many are hidden.
  int hidden = 0;
  for (size_t offset = 0; offset < map.values.size(); ++offset) {
    if (offset % map.sizes[3] == 0) hidden = dice.pick({0, 2, 3, 4, 4, 6, offset == 0 ? 1 : 8});
    // Any other byte counts as partial.
    map.values[offset] = dice.below(8) < hidden ? byte_of(BlockState::kHidden)
                         : dice.one_in(2)       ? byte_of(BlockState::kFull)
                                                : dice.pick({1, 1, 1, 3, 0x82});
  }
  return map;
}

BlockState state_of_block(const Problem& problem, FunctionReference& mask, const Pair& first, int places) {
  const int queries = std::min(problem.block_queries, first.lengths.q - first.query);
  const int keys = std::min(problem.block_keys, first.lengths.kv - first.key);
  const auto spread = [&](int place, int size) {
    return size <= places ? place : static_cast<int>(int64_t{size - 1} * place / (places - 1));
  };
  bool keeps = false, hides = false;
  for (int row = 0; row < std::min(queries, places); ++row) {
    for (int column = 0; column < std::min(keys, places); ++column) {
      const FunctionResult result = mask({first.sequence, first.head, first.query + spread(row, queries),
                                          first.key + spread(column, keys), first.lengths});
      keeps |= result.most != 0;
      hides |= result.least == 0;
      if (keeps && hides) return BlockState::kPartial;
    }
  }
  return keeps ? BlockState::kFull : BlockState::kHidden;
}

}  // namespace

std::vector<Pair> sample_pairs(const Shape& shape, int count) {
  std::vector<Pair> sequences, pairs;
  // The sequences of an even batch are alike, and there may be 2^30.
  const std::vector<Lengths> lengths =
      shape.is_mixed() ? shape.mix
                       : std::vector(std::min(shape.batch, 1), Lengths{shape.seqlen_q, shape.seqlen_kv});
  for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
    if (lengths[sequence].q > 0 && lengths[sequence].kv > 0)
      sequences.push_back({.sequence = sequence, .lengths = lengths[sequence]});
  }
  if (sequences.empty()) return pairs;
  for (const auto side : {&Lengths::q, &Lengths::kv}) {
    const Lengths longest =
        std::ranges::max(sequences, {}, [&](const Pair& one) { return one.lengths.*side; }).lengths;
    for (int query : {0, longest.q - 1}) {
      for (int key : {0, longest.kv - 1})
        pairs.push_back({shape.batch - 1, shape.heads_q - 1, query, key, longest});
    }
  }
  for (Dice dice(1); std::ssize(pairs) < count;) {
    const Pair& one = sequences[dice.below(static_cast<int>(sequences.size()))];
    pairs.push_back({shape.is_mixed() ? one.sequence : dice.below(shape.batch), dice.below(shape.heads_q),
                     dice.below(one.lengths.q), dice.below(one.lengths.kv), one.lengths});
  }
  return pairs;
}

FunctionValues hostile_values(const Problem& problem, const Shape& shape, Dice& dice) {
  FunctionValues values = Inventor(problem, shape, dice, /*hostile=*/true).invent();
  if (problem.has_block_map()) values.block_map = hostile_block_map(problem, shape, dice);
  return values;
}

FunctionValues plausible_captures(const Problem& problem, const Shape& shape) {
  Dice dice(1);
  return Inventor(problem, shape, dice, /*hostile=*/false).invent();
}

FunctionValues plausible_values(const Problem& problem, const Shape& shape) {
  constexpr int kPlacesPerSide = 3;
  FunctionValues values = plausible_captures(problem, shape);
  if (!problem.has_block_map()) return values;
  values.block_map = problem.mask_mod ? block_map_of_mask(problem, shape, values, kPlacesPerSide)
                                      : block_map_keeping(problem, shape, kTimedBlockShare);
  return values;
}

HostArray block_map_of_mask(const Problem& problem, const Shape& shape, const FunctionValues& values,
                            int places_per_side) {
  const Expression& function = problem.mask_mod;
  if (!function) return {Element::kU8, {1, 1, 1, 1}, byte_of(BlockState::kFull)};
  const std::vector<int> sizes = block_map_sizes(
      problem, shape, shape.is_mixed() || function.uses(Op::kBatch), function.uses(Op::kHead));
  HostArray map(Element::kU8, sizes, 0);
  FunctionReference mask(function, values);
  for (size_t offset = 0; offset < map.values.size(); ++offset) {
    const auto [sequence, head, row, column] = map.index_of(offset);
    const Lengths lengths = shape.is_mixed() ? shape.mix[sequence] : Lengths{shape.seqlen_q, shape.seqlen_kv};
    const Pair first{sequence, head, row * problem.block_queries, column * problem.block_keys, lengths};
    map.values[offset] = byte_of(state_of_block(problem, mask, first, places_per_side));
  }
  return map;
}

HostArray block_map_keeping(const Problem& problem, const Shape& shape, double share) {
  HostArray map(Element::kU8, block_map_sizes(problem, shape, /*by_sequence=*/false, /*by_head=*/false),
                byte_of(BlockState::kHidden));
  const int rows = map.sizes[2], columns = map.sizes[3];
  Dice dice(1);
  std::vector<int> order(columns);
  for (int row = 0; row < rows; ++row) {
    const int64_t place = int64_t{row} * problem.block_queries + shape.seqlen_kv - shape.seqlen_q;
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[0], order[std::clamp<int64_t>(place / problem.block_keys, 0, columns - 1)]);
    const int64_t kept = std::lround(share * columns * (row + 1)) - std::lround(share * columns * row);
    for (int taken = 0; taken < std::clamp<int64_t>(kept, 1, columns); ++taken) {
      if (taken > 0) std::swap(order[taken], order[dice.between(taken, columns - 1)]);
      map[{0, 0, row, order[taken]}] = byte_of(BlockState::kFull);
    }
  }
  return map;
}

}  // namespace attune
