// AITER's bf16 MLA decode, on pages of one token. The assembly gives partial results. The kernels that merge
// them are not in the checkout as code objects, so the host does that, unless it is given kMergeFile.

#include <cmath>

#include "benchmarks/simulator/aiter_checkout.h"
#include "simulator/harness/attention.h"

namespace attune::sim::harness {
namespace {

constexpr int kKeyChannels = 576;
constexpr int kValueChannels = 512;  // V is the start of K.

// In hsa/ARCH/mla, and optional: _fwd_kernel_stage2_asm of aiter/mla.py, which merges the split kernels'
// results, as Triton compiles it for that file's call with mgc=16 and no MAYBE_FINAL_OUT.
constexpr const char* kMergeFile = "stage2.co";

int ceil_div(int a, int b) { return (a + b - 1) / b; }

std::vector<int> multiples(int step, int last) {
  std::vector<int> values;
  for (int i = 0; i <= last; ++i) values.push_back(i * step);
  return values;
}

// AITER's MlaWorkInfo: a range of one sequence's keys.
struct Work {
  int sequence;
  int partial_row;  // -1 if the range is the whole sequence, whose result goes straight to O.
  int first_query, end_query;
  int first_key, end_key;
  int keys_after;
  int padding = 0;
};

// How the keys are divided among workgroups.
struct Plan {
  std::string file;
  std::array<int, 3> grid;
  int heads_argument;
  int partial_rows = 0;                       // Each holds all heads of one query token.
  std::vector<std::vector<int>> merged_rows;  // For each query token.
  std::vector<int> starts;  // Of each sequence's splits, or of each persistent workgroup's works.
  std::vector<Work> works;
};

// The choice of get_meta_param in aiter/mla.py, which weighs idle compute units against a cost for each
// split.
int split_count(const AttentionShape& shape) {
  const int units = compute_units();
  const auto merit = [&](int splits) {
    const int workgroups = shape.batch * splits;
    return 1.0 * workgroups / ceil_div(workgroups, units) / (shape.seqlen_kv + 84.1 * splits);
  };
  int best = 1;
  for (int splits = 2; splits <= 16; ++splits) best = merit(splits) > merit(best) ? splits : best;
  return best;
}

// The choices of csrc/py_itfs_cu/asm_mla.cu: a kernel, and the rows that a workgroup of it takes.
std::pair<std::string, int> split_kernel(const AttentionShape& shape, const std::string& arch) {
  const bool is_single = shape.seqlen_q == 1;
  switch (shape.heads_q) {
    case 16:
      if (is_single) return {"mla_dec_stage1_bf16_a16w16_subQ16_mqa16.co", 16};
      return {"mla_a16w16_qh16_m16x4_n16x1_coex0_mask1.co", 128};
    case 32:
      if (arch == "gfx950") return {"MLA_A16W16_1TG_4W_16mx4_32nx1_Coex0_Msk1_QH16.co", 64};
      if (is_single) return {"MLA_A16W16_1TG_4W_32mx1_16nx1_Coex0_Msk1_QH16.co", 64};
      [[fallthrough]];  // That one takes only 32 rows.
    case 64:
      if (is_single && arch == "gfx950") return {"mla_a16w16_qh64_qseqlen1_gqaratio64_v3.co", 64};
      return {"MLA_A16W16_1TG_4W_64mx1_16nx1_Coex0_Msk1_QH16.co", 64};
    case 128: return {"mla_dec_stage1_bf16_a16w16_subQ128_mqa128.co", 128};
    default: throw std::runtime_error("AITER's MLA is set up for 16, 32, 64 or 128 heads");
  }
}

Plan plan_splits(const AttentionShape& shape, const std::string& arch) {
  const int rows = shape.heads_q * shape.seqlen_q, tokens = shape.batch * shape.seqlen_q;
  const int splits = split_count(shape);
  const auto [file, rows_per_workgroup] = split_kernel(shape, arch);
  Plan plan{.file = file,
            .grid = {ceil_div(rows, rows_per_workgroup), shape.batch, splits},
            .heads_argument = rows,
            .partial_rows = tokens * splits,
            .starts = multiples(splits, shape.batch)};
  const int least_keys = rows == 16 ? 64 : shape.heads_q == 64 && shape.seqlen_q == 1 ? 32 : 16;
  for (int token = 0; token < tokens; ++token) {
    std::vector<int>& own = plan.merged_rows.emplace_back();
    for (int split = 0; split < std::min(splits, ceil_div(shape.seqlen_kv, least_keys)); ++split)
      own.push_back(token * splits + split);
  }
  return plan;
}

// What csrc/kernels/mla/metadata/v1_2_device.cuh plans, with the settings of AITER's tests. Workgroups are
// filled in turn with an equal load of blocks, and each work counts as some blocks more than it has.
Plan plan_works(const AttentionShape& shape, const std::string& arch) {
  constexpr int kBlockKeys = 16;
  constexpr int kOverheadBlocks = 16;
  constexpr int kMaxSplits = 32;
  constexpr int kMostTileRows = 128;
  const int units = compute_units();
  const int blocks = ceil_div(shape.seqlen_kv, kBlockKeys);
  if (arch == "gfx942" && shape.heads_q != 16)
    throw std::runtime_error("AITER's persistent MLA is set up for 16 heads on gfx942");
  const int rows = shape.heads_q * shape.seqlen_q;
  const int tile_tokens = rows > kMostTileRows ? 1 : shape.seqlen_q, tokens = shape.batch * shape.seqlen_q;
  const int load =
      ceil_div(tokens / tile_tokens * (blocks + kOverheadBlocks), std::min(units, kMaxSplits * shape.batch)) +
      kOverheadBlocks;
  Plan plan{.file = arch == "gfx942"        ? "mla_a16w16_qh16_m16x4_n16x1_coex0_mask1_ps.co"
                    : rows >= kMostTileRows ? "mla_a16w16_qh32_qseqlen4_gqaratio32_ps.co"
                                            : "mla_a16w16_qh64_qseqlen1_gqaratio64_v3_ps.co",
            .grid = {units, 1, 1},
            .heads_argument = arch == "gfx942" ? rows : shape.heads_q,
            .merged_rows = std::vector<std::vector<int>>(tokens),
            .starts = {0}};
  int room = load;
  for (int token = 0; token < tokens; token += tile_tokens) {
    const int sequence = token / shape.seqlen_q, first_key = sequence * shape.seqlen_kv;
    const int later_tokens = (sequence + 1) * shape.seqlen_q - token - tile_tokens;
    for (int done = 0; done < blocks;) {
      if (room <= kOverheadBlocks) {
        plan.starts.push_back(plan.works.size());
        room = load;
      }
      const int taken = std::min(blocks - done, room - kOverheadBlocks);
      const int end = std::min((done + taken) * kBlockKeys, shape.seqlen_kv - later_tokens);
      plan.works.push_back({sequence, taken < blocks ? plan.partial_rows : -1, token, token + tile_tokens,
                            first_key + done * kBlockKeys, first_key + end, shape.seqlen_kv - end});
      for (int index = 0; taken < blocks && index < tile_tokens; ++index)
        plan.merged_rows[token + index].push_back(plan.partial_rows++);
      done += taken;
      room -= taken + kOverheadBlocks;
    }
  }
  plan.starts.resize(units + 1, plan.works.size());
  return plan;
}

struct Mla {
  struct Results {
    Buffer o, partial_o, partial_lse;
  };

  AiterCheckout checkout;
  bool is_persistent;
  bool merges = false;  // By kMergeFile.

  Plan plan(const AttentionShape& shape) const {
    if (shape.head_dim != kKeyChannels || shape.heads_kv != 1 || shape.seqlen_q > 2)
      throw std::runtime_error(
          "AITER's MLA is set up for one or two query tokens, and one KV head of 576 channels");
    return is_persistent ? plan_works(shape, checkout.arch()) : plan_splits(shape, checkout.arch());
  }

  // AITER's test of the split kernels draws pages from a pool of fixed size, which 32 bits can address.
  size_t pool_pages(const AttentionShape& shape) const {
    const size_t keys = shape.kv_elements() / kKeyChannels;
    return is_persistent ? keys : std::min(keys, size_t{1} << 21);
  }

  // Scattered, by a prime that is larger than any pool. The kernels read some way past the last key's entry.
  std::vector<int> page_table(const AttentionShape& shape) const {
    constexpr size_t kSpare = 10000;
    const size_t pool = pool_pages(shape);
    const size_t step = 2654435761 % pool;
    std::vector<int> pages(shape.kv_elements() / kKeyChannels + kSpare);
    for (size_t page = 0; int& entry : pages) {
      entry = page;
      page += page + step < pool ? step : step - pool;
    }
    return pages;
  }

  // The arguments are those of AITER's csrc/py_itfs_cu/asm_mla.cu.
  Results run(const AttentionShape& shape, const Plan& plan, const Buffer& q, const Buffer& pool) const {
    const size_t partial_heads = std::max(plan.partial_rows, 1) * shape.heads_q;
    const Results out{Buffer(2 * shape.q_elements() / kKeyChannels * kValueChannels),
                      Buffer(4 * partial_heads * kValueChannels), Buffer(4 * partial_heads)};
    const Buffer key_starts(multiples(shape.seqlen_kv, shape.batch));
    const Buffer query_starts(multiples(shape.seqlen_q, shape.batch));
    const Buffer pages(page_table(shape));
    const Buffer last_page_keys(std::vector<int>(shape.batch, 1));
    const Buffer starts(plan.starts);
    const Buffer works(is_persistent ? plan.works : std::vector<Work>(1));
    const Buffer work_list(std::vector{starts.address(), works.address()});
    const int splits = plan.grid[2];
    const int page_bytes = 2 * kKeyChannels;
    const int log2_page_keys = 0;
    const int may_write_bf16 = splits == 1;
    const int context_parallel_ranks = 1;
    Arguments arguments(kAiterSlotBytes);
    arguments.add(out.partial_o, out.partial_lse, q, pool, key_starts, pages, last_page_keys, shape.scale());
    arguments.add(plan.heads_argument, splits, shape.seqlen_q * shape.heads_q * page_bytes, page_bytes,
                  log2_page_keys, query_starts);
    arguments.add(is_persistent ? work_list : starts, is_persistent ? out.o.address() : kAiterNull);
    arguments.add(kAiterNull, kAiterNull, may_write_bf16, kAiterNull, kAiterNull, context_parallel_ranks, 0);
    checkout.run("mla/mla_asm.csv", plan.file, plan.grid, arguments);
    if (!merges) return out;

    const Buffer used_splits(std::vector<int>(shape.batch, splits));
    const int64_t heads = shape.heads_q;
    // Triton adds two addresses of scratch memory.
    checkout.run({checkout.path() / "hsa" / checkout.arch() / "mla" / kMergeFile,
                  "_fwd_kernel_stage2_asm",
                  {static_cast<uint32_t>(shape.batch), static_cast<uint32_t>(heads), 1},
                  /*threads=*/64,
                  Arguments()
                      .add(out.partial_o, out.partial_lse, out.o, kAiterNull, query_starts, key_starts,
                           last_page_keys, starts, used_splits)
                      .add(splits * heads, int64_t{1}, heads, heads * kValueChannels, int64_t{kValueChannels},
                           int64_t{0}, shape.batch)
                      .add(kAiterNull, kAiterNull)});
    return out;
  }

  void launch(const AttentionShape& shape) const {
    run(shape, plan(shape), Buffer(2 * shape.q_elements()), Buffer(2 * pool_pages(shape) * kKeyChannels));
  }

  double merge_bytes(const AttentionShape& shape) const {
    double bytes_per_head = 0;
    for (const std::vector<int>& rows : plan(shape).merged_rows)
      bytes_per_head += rows.empty() ? 0 : 4.0 * rows.size() * (kValueChannels + 1) + 2 * kValueChannels;
    return bytes_per_head * shape.heads_q;
  }

  static std::vector<double> merge(const AttentionShape& shape, const Plan& plan, const Results& results) {
    std::vector<double> o = decode(Type::bf16, results.o.read<uint8_t>());
    const std::vector<float> partial_o = results.partial_o.read<float>();
    const std::vector<float> lse = results.partial_lse.read<float>();
    for (size_t at = 0; at < o.size(); ++at) {
      const std::vector<int>& rows = plan.merged_rows[at / kValueChannels / shape.heads_q];
      double sum = 0;
      double weights = 0;
      for (const int row : rows) {
        const size_t partial = row * shape.heads_q + at / kValueChannels % shape.heads_q;
        const double weight = std::exp(double{lse[partial]});
        sum += weight * partial_o[partial * kValueChannels + at % kValueChannels];
        weights += weight;
      }
      if (!rows.empty()) o[at] = sum / weights;
    }
    return o;
  }

  double error(const AttentionShape& shape) const {
    const std::vector<double> keys = random_normal(Type::bf16, shape.kv_elements(), 2);
    const Attention attention(shape, random_normal(Type::bf16, shape.q_elements(), 1), keys, keys);
    const std::vector<int> pages = page_table(shape);
    std::vector<double> pool(keys.size());
    for (size_t i = 0; i < keys.size(); ++i)
      pool[size_t{kKeyChannels} * pages[i / kKeyChannels] + i % kKeyChannels] = keys[i];
    std::vector<double> expected;
    for (size_t i = 0; i < attention.o.size(); ++i) {
      if (i % kKeyChannels < kValueChannels) expected.push_back(attention.o[i]);
    }
    const Plan division = plan(shape);
    const Results results =
        run(shape, division, Buffer(encode(Type::bf16, attention.q)), Buffer(encode(Type::bf16, pool)));
    return relative_error(
        merges ? decode(Type::bf16, results.o.read<uint8_t>()) : merge(shape, division, results), expected);
  }
};

}  // namespace

void add_aiter_mla(const AiterCheckout& checkout, std::vector<Peer>& peers) {
  const auto add = [&](const char* name, const Mla& mla, const std::vector<int>& head_counts) {
    std::vector<AttentionShape> shapes;
    for (const int heads : head_counts) {
      shapes.push_back({2, heads, 1, 1, 1111, false, kKeyChannels});
      // The other split kernels do not hide the second token's key from the first. They serve only for a
      // time.
      if (mla.is_persistent || heads <= (checkout.arch() == "gfx942" ? 16 : 32))
        shapes.push_back({2, heads, 1, 2, 1111, true, kKeyChannels});
    }
    peers.push_back(checkout.peer(name, mla, 4e-3, shapes));
    if (!mla.merges)
      peers.back().merge_bytes = [mla](const AttentionShape& shape) { return mla.merge_bytes(shape); };
  };
  const bool is_gfx942 = checkout.arch() == "gfx942";
  const std::vector all = {16, 32, 64, 128};
  add("aiter_mla", {checkout, false}, all);
  if (exists(checkout.path() / "hsa" / checkout.arch() / "mla" / kMergeFile))
    add("aiter_mla_merged", {checkout, false, true}, all);
  add("aiter_mla_persistent", {checkout, true}, is_gfx942 ? std::vector{16} : all);
}

}  // namespace attune::sim::harness
