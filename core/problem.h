#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "core/arch.h"
#include "core/data_type.h"
#include "core/expression/expression.h"
#include "core/fields.h"
#include "core/kv_record.h"

namespace attune {

// The type of K and V under 16-bit queries.
enum class CacheType { kSame, kE4m3fn, kE4m3fnuz };

constexpr std::array<std::string_view, 3> enum_names(CacheType) { return {"same", "e4m3fn", "e4m3fnuz"}; }

enum class KvStorage {
  kPacked,  // Each sequence's tokens are evenly spaced: packed one after another, or dense.
  kPaged,
};

constexpr std::array<std::string_view, 2> enum_names(KvStorage) { return {"packed", "paged"}; }

enum class KvLayout {
  kRows,        // A token's channels are contiguous: NHD, HND and all unpaged KV.
  kVectorized,  // 16 contiguous bytes are channels in K, and tokens in V. Classic vLLM pages are so too.
};

constexpr std::array<std::string_view, 2> enum_names(KvLayout) { return {"rows", "vectorized"}; }

// Where the masks and ALiBi place query i among the keys: at i + seqlen_kv - seqlen_q, or at i.
enum class Corner { kBottomRight, kTopLeft };

constexpr std::array<std::string_view, 2> enum_names(Corner) { return {"bottom-right", "top-left"}; }

enum class BiasType { kNone, kOutputType, kFp32 };

constexpr std::array<std::string_view, 3> enum_names(BiasType) { return {"none", "16-bit", "fp32"}; }

// Which keys a sequence's queries see, where the engine has chosen them.
enum class Sparsity {
  kNone,
  kTokens,  // Its page ids are slots in the pool, each one key. Those outside the pool are skipped.
  kPages,   // Each KV head has a list of the sequence's own pages. Those that it lacks are skipped.
};

constexpr std::array<std::string_view, 3> enum_names(Sparsity) { return {"none", "tokens", "pages"}; }

// The elements of a second pool, whose token list follows the first one's. Records can be in either dialect.
enum class SecondPool { kNone, kSame, kE4m3fn, kE4m3fnuz };

constexpr std::array<std::string_view, 4> enum_names(SecondPool) {
  return {"none", "same", "e4m3fn", "e4m3fnuz"};
}

enum class Numerics { kFast, kInvariant };

constexpr std::array<std::string_view, 2> enum_names(Numerics) { return {"fast", "invariant"}; }

enum class Pass { kForward, kBackward };

constexpr std::array<std::string_view, 2> enum_names(Pass) { return {"forward", "backward"}; }

// The page size of a paged Problem whose kernels take the real one as an argument, and of a packed one.
inline constexpr int kAnyPageSize = 0;
inline constexpr int kMaxPageSize = 1 << 24;
inline constexpr int kUnbounded = -1;
inline constexpr int kMaxWindow = 1 << 29;
// A block map's blocks are powers of two in this range, and a listed page is a multiple of the least.
inline constexpr int kMinBlock = 32;
inline constexpr int kMaxBlock = 1 << 20;

// What is computed. Every kernel of a Problem is right for every Shape; they differ only in speed.
//
// A query at place p (see Corner) sees key j if every mask lets it. Its score is scale * q.k, then capped
// or put through score_mod, then with ALiBi and the bias added.
struct Problem {
  DataType dtype = DataType::kBf16;  // Of Q, and of the products.
  int head_dim = 128;
  int head_dim_v = 128;
  KvStorage kv = KvStorage::kPacked;
  int page_size = kAnyPageSize;
  bool causal = false;  // j <= p
  Numerics numerics = Numerics::kFast;

  CacheType cache = CacheType::kSame;
  KvLayout layout = KvLayout::kRows;
  bool v_in_k = false;  // V is the first head_dim_v channels of K, as in MLA's absorbed decode.

  Corner corner = Corner::kBottomRight;
  int window_left = kUnbounded;   // j >= p - window_left
  int window_right = kUnbounded;  // j <= p + window_right. A right bound of 0 is spelled `causal`.
  // Sink tokens and chunks count from the first key that the key mask keeps, so left padding moves neither.
  int sink_tokens = 0;     // This many first keys are exempt from window_left and from a chunk's beginning.
  int chunk = 0;           // If not 0, j / chunk == p / chunk.
  bool key_mask = false;   // A byte for each key.
  bool tree_mask = false;  // A bit for each query and key.

  bool softcap = false;  // cap * tanh(score / cap)
  bool alibi = false;    // -slope * |p - j|
  BiasType bias = BiasType::kNone;
  bool sinks = false;    // A learned logit for each query head, which takes weight and has no value.
  bool dropout = false;  // Of the weights, after they are normalized. core/dropout.h defines its mask.

  Pass pass = Pass::kForward;  // Backward computes the gradients of all the above.

  Expression score_mod;  // A float.
  Expression mask_mod;   // A bool, without the score.
  // If not 0, calls give a BlockState for each block of this size. A hidden block is not seen, and in a full
  // one mask_mod is not asked.
  int block_queries = 0;
  int block_keys = 0;

  Sparsity sparsity = Sparsity::kNone;
  KvRecord record = KvRecord::kPlain;  // `cache` is its dialect of fp8.
  SecondPool second_pool = SecondPool::kNone;
  bool largest_scores = false;  // Each row's is written too. It leaves out the sink.
  bool flash_mla_lse = false;   // LSE leaves out the sink, and is +inf for a query that sees no key.

  bool backward() const { return pass == Pass::kBackward; }
  bool paged() const { return kv == KvStorage::kPaged; }
  bool invariant() const { return numerics == Numerics::kInvariant; }
  bool has_block_map() const { return block_keys != 0; }
  bool lists_tokens() const { return sparsity == Sparsity::kTokens; }
  bool lists_pages() const { return sparsity == Sparsity::kPages; }
  bool has_records() const { return record != KvRecord::kPlain; }
  bool has_second_pool() const { return second_pool != SecondPool::kNone; }
  // The keys that one of a call's page ids stands for.
  int keys_per_page_id() const { return lists_tokens() ? 1 : page_size; }
  DataType kv_dtype() const;
  DataType second_kv_dtype() const;
  DataType output_dtype() const { return is_fp8(dtype) ? DataType::kBf16 : dtype; }
  // The most keys that one query sees, of a sequence's `seqlen_kv`.
  int keys_in_reach(int seqlen_kv) const;
  auto operator<=>(const Problem&) const = default;
};

// The name, which is also the stored form and what is hashed:
// "dtype=bf16,head_dim=128,head_dim_v=128,kv=paged,page_size=16,causal=1".
std::string to_string(const Problem& problem);
Problem parse_problem(std::string_view text);

// Gives a Problem its one spelling: a right bound of 0 becomes `causal`, which overrides any other, and what
// has no effect is dropped. Whoever builds a Problem from a user's words calls this, and then `validate`.
Problem canonical(Problem problem);

// Throws InputError if the Problem has no meaning.
void validate(const Problem& problem);

inline Problem with_pass(Problem problem, Pass pass) {
  problem.pass = pass;
  return problem;
}

// Why a Problem has no backward pass on any chip, or nothing if it has one.
std::optional<std::string> why_no_backward(const Problem& problem);

// Why no kernel for `arch` can compute a valid Problem, or nothing if one can.
std::optional<std::string> why_unsupported(Arch arch, const Problem& problem);

}  // namespace attune
