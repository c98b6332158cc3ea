#include "functions.h"

#include <map>

#include "arguments.h"
#include "core/error.h"
#include "core/integer.h"
#include "plans.h"

namespace attune::binding {
namespace {

constexpr size_t kMostKeptTexts = 4096;
constexpr int64_t kDefaultBlock = 128;

// By expr::Element.
constexpr std::array kElementTypes = {Dtype::kBool, Dtype::kUint8, Dtype::kInt32, Dtype::kInt64,
                                      Dtype::kFp16, Dtype::kBf16,  Dtype::kFp32};

std::string numbered(const char* prefix, size_t number) { return prefix + std::to_string(number); }

Captures named_captures(const Options& options) {
  try {
    return captures_of(options.score_mod, options.mask_mod);
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

void check_captured(const Inputs& inputs, const Captures& named) {
  const std::vector<Tensor>& given = inputs.options.captured;
  for (size_t number = 0; number < std::max(given.size(), named.tensors.size()); ++number) {
    const auto read = number < named.tensors.size() ? named.tensors[number] : std::nullopt;
    if (!read && number >= given.size()) continue;
    const std::string name = numbered("the captured tensor t", number);
    if (!read) refuse(name + " is given, and neither function reads it");
    if (number >= given.size()) refuse(name + numbered(" is read, and captured has only ", given.size()));
    const Tensor& tensor = given[number];
    require_dtype(name.c_str(), tensor, {kElementTypes.at(static_cast<size_t>(read->element))});
    if (tensor.rank() != read->rank)
      refuse(name + numbered(" has rank ", tensor.rank()) + numbered(", and is read with rank ", read->rank));
    if (tensor.elements() == 0) refuse(name + " is empty");
    require_same_device(name.c_str(), tensor, "q", inputs.q);
  }
}

void check_scalars(const char* name, size_t given, const std::array<bool, expr::kMaxScalars>& named) {
  if (given > named.size()) refuse(name + numbered(" may have at most ", named.size()) + " entries");
  for (size_t number = given; number < named.size(); ++number) {
    if (named[number])
      refuse(name[0] + std::to_string(number) + " is read, and " + name + numbered(" has only ", given));
  }
}

std::array<int32_t, 2> block_size_of(const Options& options) {
  const std::vector<int64_t>& size = options.block_size;
  if (size.empty()) return {kDefaultBlock, kDefaultBlock};
  require(size.size() == 2 && size[0] > 0 && size[1] > 0, "block_size must be two positive numbers");
  return {int32("block_size", size[0]), int32("block_size", size[1])};
}

void check_block_map(const Inputs& inputs, const Tensor& map) {
  require_dtype("block_map", map, {Dtype::kUint8});
  require(map.rank() == 4, "block_map must be [batch, heads, blocks of queries, blocks of keys]");
  map.broadcast("block_map", {inputs.queries.batch, inputs.queries.heads, map.shape[2], map.shape[3]});
  const auto [block_queries, block_keys] = block_size_of(inputs.options);
  const auto require_blocks = [&](int axis, const char* what, int64_t tokens, int64_t block) {
    if (map.shape[axis] == 1 || map.shape[axis] >= ceil_div(tokens, block)) return;
    refuse(numbered("block_map has ", map.shape[axis]) + numbered(" blocks of ", block) + " " + what +
           numbered(", which is too few for ", tokens));
  };
  // Otherwise only the device knows the lengths, and the last block stands for any that follow it.
  if (inputs.q.rank() == 4) require_blocks(2, "queries", inputs.queries.tokens, block_queries);
  const Options& options = inputs.options;
  if (!options.cu_seqlens_k && !options.seqlens_k && !options.starts_k && !options.kv_indptr)
    require_blocks(3, "keys", inputs.keys.tokens, block_keys);
}

}  // namespace

Expression parse_function(const char* name, std::string_view text) {
  // The GIL guards it.
  static std::map<std::string, Expression, std::less<>> kept;
  if (const auto found = kept.find(text); found != kept.end()) return found->second;
  try {
    const Expression parsed = Expression::parse(text, name);
    if (kept.size() == kMostKeptTexts) kept.clear();
    return kept.emplace(text, parsed).first->second;
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

void check_functions(const Inputs& inputs) {
  const Options& options = inputs.options;
  if (options.block_map) check_block_map(inputs, *options.block_map);
  if (!options.score_mod && !options.mask_mod) {
    require(options.captured.empty() && options.floats.empty() && options.ints.empty(),
            "captured, floats and ints have no meaning without score_mod or mask_mod");
    return;
  }
  const Captures named = named_captures(options);
  check_captured(inputs, named);
  check_scalars("floats", options.floats.size(), named.floats);
  check_scalars("ints", options.ints.size(), named.ints);
  for (size_t number = 0; number < options.ints.size(); ++number) {
    if (!std::in_range<int32_t>(options.ints[number]))
      refuse(numbered("i", number) + " must fit in 32 bits, and is " + std::to_string(options.ints[number]));
  }
}

void describe_functions(const Options& options, attune_plan_desc& desc) {
  if (options.score_mod) desc.score_mod = options.score_mod.text().c_str();
  if (options.mask_mod) desc.mask_mod = options.mask_mod.text().c_str();
  if (!options.block_map) return;
  const auto [block_queries, block_keys] = block_size_of(options);
  desc.block_queries = block_queries;
  desc.block_keys = block_keys;
}

void bind_functions(Launcher& launcher, const Options& options, attune_launch_args& args) {
  attune_captures& captures = args.captures;
  std::ranges::transform(options.captured, captures.tensors,
                         [&](const Tensor& tensor) { return indexed(launcher, tensor); });
  std::ranges::transform(options.floats, captures.floats,
                         [](double real) { return static_cast<float>(real); });
  std::ranges::transform(options.ints, captures.ints,
                         [](int64_t whole) { return static_cast<int32_t>(whole); });
  if (options.block_map) args.block_map = indexed(launcher, *options.block_map);
}

}  // namespace attune::binding
