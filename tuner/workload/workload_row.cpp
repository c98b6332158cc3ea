#include "tuner/workload/workload_row.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <unordered_map>

#include "tuner/workload/text_file.h"
#include "tuner/workload/training.h"

namespace attune {
namespace {

constexpr std::string_view kOptionalColumns[] = {
    "problem",        "head_dim_v",  "dtype",          "kv_dtype",      "kv",          "page_size",
    "kv_layout",      "v_in_k",      "corner",         "window",        "window_left", "window_right",
    "sliding_window", "sink_tokens", "chunk",          "bias",          "numerics",    "weight",
    "causal",         "key_mask",    "tree_mask",      "alibi",         "sinks",       "upper_bounds",
    "pass",           "score_mod",   "mask_mod",       "block_queries", "block_keys",  "sparse",
    "record",         "second_pool", "largest_scores", "flash_mla_lse", kMixColumn};

// NumPy puts '#' before a header.
std::string bare(std::string_view heading) {
  std::string name = folded(heading);
  std::erase_if(name, [](char mark) { return mark == ' ' || mark == '-' || mark == '_' || mark == '#'; });
  return name;
}

std::string_view plain(std::string_view word) {
  static const std::map<std::string_view, std::string_view> kSynonyms = {{"true", "1"},
                                                                         {"yes", "1"},
                                                                         {"false", "0"},
                                                                         {"no", "0"},
                                                                         {"bfloat16", "bf16"},
                                                                         {"float16", "fp16"},
                                                                         {"half", "fp16"},
                                                                         {"fwd", "forward"},
                                                                         {"bwd", "backward"},
                                                                         {"float32", "fp32"},
                                                                         {"float8_e4m3fn", "e4m3fn"},
                                                                         {"float8_e4m3fnuz", "e4m3fnuz"}};
  const auto found = kSynonyms.find(word);
  return found != kSynonyms.end() ? found->second : word;
}

bool spells_off(std::string_view cell) { return plain(cell) == "0" || cell == "none"; }

// Such as `alibi` or `17`.
bool is_label(std::string_view function) {
  return function != "score" &&
         function.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == std::string_view::npos;
}

}  // namespace

Owner owner_of(std::string_view column, std::string_view cell) {
  // How our values begin, and the likely mistakes for them.
  static const std::map<std::string_view, std::vector<std::string_view>> kStems = {
      {"sparse", {"tok", "pag"}},
      {"record", {"v3", "v4", "plain"}},
      {"pass", {"for", "fwd", "bac", "bwd", "both"}},
      {"score_mod", {}},
      {"mask_mod", {}}};
  const auto stems = kStems.find(column);
  if (stems == kStems.end()) return Owner::kEither;
  const std::string value = folded(cell);
  if (value.empty() || (spells_off(value) && column != "pass")) return Owner::kEither;
  const auto begins = [&](std::string_view stem) { return value.starts_with(stem); };
  const bool is_ours =
      column.ends_with("_mod") ? !is_label(value) : std::ranges::any_of(stems->second, begins);
  return is_ours ? Owner::kAttune : Owner::kUser;
}

std::optional<std::string_view> known_column(std::string_view heading) {
  static const auto kColumns = [] {
    std::unordered_map<std::string, std::string_view> columns;
    for (std::string_view column : kRequiredColumns) columns[bare(column)] = column;
    for (std::string_view column : kOptionalColumns) columns[bare(column)] = column;
    for (const CallField& field : scalar_features()) columns[bare(field.name)] = field.name;
    return columns;
  }();
  if (heading.empty()) return std::nullopt;
  const auto found = kColumns.find(bare(heading));
  return found != kColumns.end() ? std::optional(found->second) : std::nullopt;
}

void WorkloadRow::set(std::string_view column, std::string_view cell) {
  constexpr size_t kLongerThanAnyValue = 1 << 20;
  std::string value = folded(cell);
  // Parsing it, and quoting it in the error, would copy it many times over.
  if (value.size() > kLongerThanAnyValue)
    throw InputError(fmt::format("{} cannot be '{:.60}...'", column, value));
  if (!value.empty()) cells_.emplace_back(column, std::move(value));
}

const std::string* WorkloadRow::find(std::string_view column) const {
  for (const auto& [name, cell] : cells_) {
    if (name == column) return &cell;
  }
  return nullptr;
}

template <class Value>
Value WorkloadRow::get(std::string_view column, Value fallback) const {
  const std::string* cell = find(column);
  if (cell == nullptr) return fallback;
  if constexpr (std::is_same_v<Value, Expression>) {
    return Expression::parse(*cell, column);
  } else if constexpr (std::is_enum_v<Value>) {
    return parse_value<Value>(plain(*cell), column);
  } else if constexpr (std::is_same_v<Value, double>) {
    return number(column, *cell, /*may_be_fraction=*/true);
  } else {
    if constexpr (std::is_same_v<Value, int>) {
      int whole = 0;
      const char* end = cell->data() + cell->size();
      if (std::from_chars(cell->data(), end, whole) == std::from_chars_result{end, std::errc()}) return whole;
    }
    // "4096.0" and "1e+03" are whole numbers too.
    const std::string_view text = std::is_same_v<Value, bool> ? plain(*cell) : std::string_view(*cell);
    return parse_value<Value>(fmt::to_string(number(column, text, /*may_be_fraction=*/false)), column);
  }
}

double WorkloadRow::number(std::string_view column, std::string_view cell, bool may_be_fraction) const {
  std::string text(cell);
  if (const size_t mark = text.find_first_of(".,"); mark != std::string::npos) {
    const bool may_group_thousands =
        text.size() - mark == 4 && mark <= 3 && text[0] != '0' && text.find('e') == std::string::npos;
    if (may_group_thousands && !(may_be_fraction && point_is_decimal_ && text[mark] == '.')) {
      throw InputError(
          fmt::format("{} is '{}', which may be a fraction or thousands; write it without the '{}'", column,
                      cell, text[mark]));
    }
    text[mark] = '.';
  }
  try {
    return parse_value<double>(text, column);
  } catch (const InputError&) {
    throw InputError(fmt::format("{} must be a number, not '{}'", column, cell));
  }
}

void WorkloadRow::add_to(Workload& workload, const Deployment& deployment) const {
  for (std::string_view column : kRequiredColumns) {
    if (!has(column) && !(has(kMixColumn) && follows_from_mix(column)))
      throw InputError(fmt::format("{} has no value", column));
  }
  Problem problem = starting_problem(deployment);
  read_storage(problem, deployment);
  read_lists(problem, deployment);
  read_functions(problem);
  read_masks(problem);
  read_scores(problem);
  update("numerics", problem.numerics);
  update("pass", problem.pass);
  const WorkItem item{canonical(problem), divide_heads(shape(), deployment.ranks()), get("weight", 1.0)};
  if (get("upper_bounds", false)) {
    workload.add_bounds(item);
  } else {
    workload.add(item);
  }
}

Shape WorkloadRow::shape() const {
  const Shape heads{.heads_q = get("heads_q", 0), .heads_kv = get("heads_kv", 0)};
  if (!has(kMixColumn))
    return {get("batch", 0), heads.heads_q, heads.heads_kv, get("seqlen_q", 0), get("seqlen_kv", 0)};
  Shape shape = with_lengths(heads, parse_lengths(*find(kMixColumn)));
  for (const auto& [column, size] :
       {std::pair{"batch", shape.batch}, {"seqlen_q", shape.seqlen_q}, {"seqlen_kv", shape.seqlen_kv}}) {
    if (get(column, size) != size)
      throw InputError(fmt::format("{} is {}, but {} gives {}", column, get(column, size), kMixColumn, size));
  }
  return shape;
}

bool WorkloadRow::is_backward() const { return get("pass", Pass::kForward) == Pass::kBackward; }

bool WorkloadRow::is_off(std::string_view column) const { return has(column) && spells_off(*find(column)); }

// What the other columns change. The flags that describe a cache do not apply to the backward pass.
Problem WorkloadRow::starting_problem(const Deployment& deployment) const {
  if (has("problem")) return parse_problem(*find("problem"));
  Problem problem = deployment.problem();
  // Any mask that the row describes by itself is the whole mask.
  update_or_clear("sparse", problem.sparsity);
  problem.causal =
      (!has("mask_mod") || is_off("mask_mod")) && get("block_keys", 0) == 0 && !problem.lists_tokens();
  return is_backward() ? trained_problem(problem) : problem;
}

void WorkloadRow::read_storage(Problem& problem, const Deployment& deployment) const {
  update("dtype", problem.dtype);
  if (problem.head_dim_v == problem.head_dim) update("head_dim", problem.head_dim_v);
  update("head_dim", problem.head_dim);
  update("head_dim_v", problem.head_dim_v);
  update("v_in_k", problem.v_in_k);
  if (has("page_size")) problem.kv = get("page_size", 0) == 0 ? KvStorage::kPacked : KvStorage::kPaged;
  update("kv", problem.kv);
  problem.page_size = get("page_size", problem.paged() ? problem.page_size : 0);
  if (!problem.paged()) problem.layout = KvLayout::kRows;
  if (has("kv_layout")) problem.layout = layout_of(get("kv_layout", PageLayout::kNhd));
  if (has("kv_dtype") || (deployment.kv_dtype && !has("problem") && !is_backward())) {
    set_kv_dtype(problem, get("kv_dtype", deployment.kv_dtype.value_or(problem.dtype)));
  }
}

void WorkloadRow::read_lists(Problem& problem, const Deployment& deployment) const {
  update_or_clear("sparse", problem.sparsity);
  if (has("second_pool")) {
    const std::string_view pool = plain(*find("second_pool"));
    problem.second_pool = pool == "0"   ? SecondPool::kNone
                          : pool == "1" ? SecondPool::kSame
                                        : get("second_pool", SecondPool::kNone);
  }
  // The row's columns override the flags, and a Problem's name leaves them nothing to say.
  Deployment flags = has("problem") ? Deployment{} : deployment;
  if (has("record")) {
    flags.sparse.record.reset();
    update_or_clear("record", problem.record);
  }
  if (has("second_pool") && plain(*find("second_pool")) != "1") flags.sparse.second_pool.reset();
  flags.apply_sparse(problem);
  update("largest_scores", problem.largest_scores);
  update("flash_mla_lse", problem.flash_mla_lse);
}

void WorkloadRow::read_functions(Problem& problem) const {
  update_or_clear("score_mod", problem.score_mod);
  update_or_clear("mask_mod", problem.mask_mod);
  update("block_queries", problem.block_queries);
  update("block_keys", problem.block_keys);
}

void WorkloadRow::read_masks(Problem& problem) const {
  if (has("window") + has("sliding_window") + (has("window_left") || has("window_right")) > 1) {
    throw InputError("give only one of window, sliding_window, and window_left with window_right");
  }
  if (has("window") && *find("window") != "-1") set_window(problem, *find("window"), "window");
  if (const int width = get("sliding_window", 0); width != 0) {
    if (width < 0) throw InputError("sliding_window must be positive, or 0 for none");
    problem.window_left = width - 1;
  }
  update("window_left", problem.window_left);
  update("window_right", problem.window_right);
  // A row is causal by default, which would override a window that reaches to the right.
  problem.causal = get("causal", problem.causal && problem.window_right <= 0);
  update("corner", problem.corner);
  update("sink_tokens", problem.sink_tokens);
  update("chunk", problem.chunk);
  update("key_mask", problem.key_mask);
  update("tree_mask", problem.tree_mask);
}

void WorkloadRow::read_scores(Problem& problem) const {
  for (const CallField& field : scalar_features()) {
    if (!has(field.name)) continue;
    const double value = number(field.name, plain(*find(field.name)), /*may_be_fraction=*/true);
    set_scalar_feature(problem, field, value, field.name);
  }
  update("alibi", problem.alibi);
  update("sinks", problem.sinks);
  if (!has("bias")) return;
  const std::string_view bias = plain(*find("bias"));
  problem.bias = bias == "0" ? BiasType::kNone
                 : bias == "1" || bias == to_string(problem.output_dtype())
                     ? BiasType::kOutputType
                     : parse_value<BiasType>(bias, "bias");
}

}  // namespace attune
