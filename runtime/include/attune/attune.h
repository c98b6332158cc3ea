/* attune's runtime: selects a tuned attention kernel from a pack, and launches it.
 *
 *     context   one pack on one device
 *     plan      one kind of attention within declared upper bounds; selects and loads a kernel
 *     launch    enqueues it on the caller's stream
 *
 * Set struct_size to the struct's sizeof, and zero the fields that you do not use: zero means "off", also in
 * the fields that later versions append. A field that is set and has no meaning for the call is refused.
 * Every call may be made from any thread, and leaves the thread's current device as it was.
 */
#ifndef ATTUNE_ATTUNE_H_
#define ATTUNE_ATTUNE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ATTUNE_API __attribute__((visibility("default")))

typedef enum attune_status {
  ATTUNE_OK = 0,
  ATTUNE_INVALID_ARGUMENT = 1,
  ATTUNE_INVALID_PACK = 2, /* Unreadable, foreign, damaged, or from a newer attune. */
  ATTUNE_NO_DEVICE = 3,    /* The driver or the device is missing, or attune has no target for it. */
  ATTUNE_NO_KERNEL = 4,    /* The pack lacks this kind of attention. The message says how to add it. */
  ATTUNE_DEVICE_ERROR = 5,
  ATTUNE_INTERNAL_ERROR = 6,
  ATTUNE_UNSUPPORTED = 7, /* No kernel for this device can compute it, so no pack would help. */
  ATTUNE_CAPTURING = 8,   /* The call would load something while a graph is being captured. */
  ATTUNE_BAD_INDEX = 9    /* From attune_check_result: a length or a page id on the device is wrong. */
} attune_status;

/* One line on the calling thread's last failure. It is valid until the thread's next failure. */
ATTUNE_API const char* attune_last_error(void);

/* "major.minor.patch" */
ATTUNE_API const char* attune_version(void);

/* Gives "gfx942", "gfx950" or "sm_90a", which is never freed, for a device named as below. */
ATTUNE_API attune_status attune_device_arch(const char* device, const char** arch);

/* ---- Contexts ---- */

typedef struct attune_context attune_context;

typedef struct attune_context_desc {
  size_t struct_size;
  const char* device; /* "hip:N", "cuda:N", "sim:mi300x" or "sim:mi355x" */
  /* Give a file or bytes. The bytes are copied. A pack holds GPU code: load only one that you trust. */
  const char* pack_path;
  const void* pack_data;
  size_t pack_bytes;
  void* stream; /* The one in use, if any. If it is being captured, the call fails with ATTUNE_CAPTURING. */
} attune_context_desc;

ATTUNE_API attune_status attune_context_create(const attune_context_desc* desc, attune_context** context);

/* Its plans stay usable. Null is allowed. */
ATTUNE_API void attune_context_destroy(attune_context* context);

/* Loads all the pack's kernels for the device. After this, plans can be made during a graph capture too.
 * `stream` is as for attune_plan_desc. */
ATTUNE_API attune_status attune_context_warm_up(attune_context* context, void* stream);

/* ---- Plans ---- */

enum {
  ATTUNE_DTYPE_BF16 = 1,
  ATTUNE_DTYPE_FP16 = 2,
  ATTUNE_DTYPE_E4M3FN = 3,   /* OCP's fp8, on gfx950 and sm_90a. */
  ATTUNE_DTYPE_E4M3FNUZ = 4, /* gfx942's fp8, in which the same byte is worth half as much. */
  ATTUNE_DTYPE_FP32 = 5      /* For a bias only. */
};

enum {
  ATTUNE_KV_PACKED = 0,    /* Packed or dense. */
  ATTUNE_KV_PAGED = 1,     /* Pages in which a token's channels are contiguous: NHD, HND. */
  ATTUNE_KV_VECTORIZED = 2 /* Pages in which 16 bytes are channels of K, and tokens of V. See attune_kv. */
};

/* Bits. Query i stands at p = i + seqlen_kv - seqlen_q, and sees key j if every mask lets it. */
enum {
  ATTUNE_MASK_NONE = 0,
  ATTUNE_MASK_CAUSAL = 1,   /* j <= p */
  ATTUNE_MASK_WINDOW = 2,   /* p - window_left <= j <= p + window_right, where -1 is no bound */
  ATTUNE_MASK_TOP_LEFT = 4, /* p = i, for ALiBi too */
  ATTUNE_MASK_KEYS = 8,     /* Launches give key_mask. */
  ATTUNE_MASK_TREE = 16     /* Launches give tree_mask. */
};

/* Bits. A score is scale * q.k, then capped, then with ALiBi and the bias added. Launches give the values. */
enum { ATTUNE_SCORE_SOFTCAP = 1, ATTUNE_SCORE_ALIBI = 2, ATTUNE_SCORE_SINKS = 4, ATTUNE_SCORE_DROPOUT = 8 };

enum { ATTUNE_NUMERICS_FAST = 0, ATTUNE_NUMERICS_INVARIANT = 1 };

/* Bits. */
enum {
  ATTUNE_OPTION_V_IN_K = 1,        /* V is the first head_dim_v channels of K, as in MLA's absorbed decode. */
  ATTUNE_OPTION_KV_STARTS = 2,     /* Launches may give kv_starts. */
  ATTUNE_OPTION_CHECK_INDICES = 4, /* See attune_check_result. */
  ATTUNE_OPTION_BACKWARD = 8,      /* The plan is for attune_backward, and for no other launch. */
  ATTUNE_OPTION_LARGEST_SCORES = 16, /* Launches write largest_scores. */
  ATTUNE_OPTION_FLASH_MLA_LSE = 32   /* LSE leaves out the sink, and is +inf for a query that sees no key. */
};

/* All the queries of a sequence share its list, so a query with a list of its own is a sequence of its own.
 */
enum {
  ATTUNE_SPARSE_NONE = 0,
  /* Each of kv.page_ids is one key: the slot page * page_size + row. The keys' lengths count entries. An
   * entry that is negative or past the pool is skipped, wherever it stands. The pool has fewer than 2^31
   * slots. */
  ATTUNE_SPARSE_TOKENS = 1,
  ATTUNE_SPARSE_PAGES = 2 /* Launches give page_lists. */
};

/* What a row of kv.k holds, with token lists. kv_dtype is the dialect of its fp8. */
enum {
  ATTUNE_RECORD_PLAIN = 0,
  ATTUNE_RECORD_DEEPSEEK_V32 = 1, /* 656 bytes: 512 fp8, a float scale for each 128, and 64 bf16. */
  /* 576 bytes: 448 fp8 and 64 bf16. A page's last row is followed by 8 bytes for each token: an e8m0 scale
   * for each 64 fp8 channels, and a pad. */
  ATTUNE_RECORD_DEEPSEEK_V4 = 2,
  ATTUNE_RECORD_DEEPSEEK_V41 = 3 /* 528 bytes: 512 fp8, and an e8m0 scale for each 32. */
};

typedef struct attune_plan attune_plan;

typedef struct attune_plan_desc {
  size_t struct_size;
  int32_t dtype;    /* ATTUNE_DTYPE_*, of Q. O has it too, or is bf16 if Q is fp8. */
  int32_t kv_dtype; /* 0 for dtype, or an fp8 type. */
  int32_t head_dim;
  int32_t head_dim_v; /* 0 for head_dim */
  int32_t heads_q;
  int32_t heads_kv;  /* Query head h reads KV head h / (heads_q / heads_kv). */
  int32_t kv;        /* ATTUNE_KV_* */
  int32_t page_size; /* Tokens in a page; 0 for packed KV. */

  int32_t mask;         /* ATTUNE_MASK_* */
  int32_t window_left;  /* With ATTUNE_MASK_WINDOW. A model's sliding_window of W is W - 1 here. */
  int32_t window_right; /* With ATTUNE_MASK_WINDOW. */
  /* For these two, j and p count from the first key that key_mask keeps, so left padding moves neither. */
  int32_t sink_tokens; /* This many first keys are exempt from window_left and from a chunk's beginning. */
  int32_t chunk;       /* If not 0, j / chunk == p / chunk. */
  int32_t score;       /* ATTUNE_SCORE_* */
  int32_t bias_dtype;  /* 0 for no bias, O's type, or ATTUNE_DTYPE_FP32. */
  int32_t numerics;    /* ATTUNE_NUMERICS_* */
  int32_t options;     /* ATTUNE_OPTION_* */

  /* Upper bounds, which fix the kernel and the workspace. Launches read the real lengths on the device. A
   * sequence that is longer than these say is still computed whole, but may be slower. The first three are at
   * least 1. */
  int32_t max_batch;
  int32_t max_seqlen_q;
  int32_t max_seqlen_kv;
  int32_t max_tokens_q; /* Over the whole batch, gaps included; 0 for max_batch * max_seqlen_q. */
  /* Into how many parts the keys are divided, or in the backward pass a KV head's query heads. 0 lets the
   * plan or its work list choose. */
  int32_t splits;

  /* The one in use, if any. If it is being captured and the kernel is not loaded yet, the call fails with
   * ATTUNE_CAPTURING, and the capture can go on. */
  void* stream;

  /* Optional: functions as text, such as "score - t0_f32[h] * abs(p - k)" and "t1_i32[b, q] == t1_i32[b, k]".
   * The first takes the place of the softcap. They are read only during this call. */
  const char* score_mod;
  const char* mask_mod;
  /* Both 0, or the size of the blocks in the launches' block_map: powers of two from 32 to 2^20. */
  int32_t block_queries;
  int32_t block_keys;

  int32_t sparse; /* ATTUNE_SPARSE_* */
  int32_t record; /* ATTUNE_RECORD_* */
  /* 0, or the type of the launches' second_pool: that of the first, or for records either fp8 type. */
  int32_t second_kv_dtype;
  int32_t reserved;
} attune_plan_desc;

/* Selects a kernel, and loads it unless the context has done so already. */
ATTUNE_API attune_status attune_plan_create(attune_context* context, const attune_plan_desc* desc,
                                            attune_plan** plan);

/* Its launches must have finished, and graphs that hold them must not be replayed. Null is allowed. */
ATTUNE_API void attune_plan_destroy(attune_plan* plan);

/* Names the kind of attention that `desc` needs, as `attune pack --problem` and `attune tune --problem` take
 * it. The text is valid until the thread calls this again. */
ATTUNE_API attune_status attune_problem_name(const attune_plan_desc* desc, const char** name);

enum {
  ATTUNE_MATCH_EXACT = 0,      /* This shape was tuned on this chip. */
  ATTUNE_MATCH_NEAREST = 1,    /* A neighbouring shape was. */
  ATTUNE_MATCH_OTHER_CHIP = 2, /* A hint from the same architecture with another number of compute units. */
  ATTUNE_MATCH_DEFAULT = 3     /* Nothing near was tuned. */
};

/* The texts live as long as the plan. */
typedef struct attune_plan_info {
  size_t struct_size;
  uint64_t workspace_bytes;
  int32_t match;    /* ATTUNE_MATCH_* */
  int32_t measured; /* 1 if measured times chose the kernel; 0 if estimates or nothing did. */
  int32_t splits;   /* 1 where a work list divides the keys. */
  int32_t reserved;
  const char* description;  /* The kernel, and why it was chosen. */
  const char* contract;     /* Invariant plans with one contract give the same bits. "" for fast numerics. */
  uint64_t work_list_bytes; /* For attune_build_work_list. It is 0 if the plan has no use for a list. */
  /* attune_backward can do with this many, which are linear in the tokens, but may then be slower. For any
   * other plan it equals workspace_bytes. */
  uint64_t least_workspace_bytes;
  /* What will slow the plan's launches, and the remedy; "" if nothing will. `description` ends with it too.
   * An earlier library leaves it null. */
  const char* warning;
} attune_plan_info;

ATTUNE_API attune_status attune_plan_get_info(const attune_plan* plan, attune_plan_info* info);

/* ---- Launches ----
 *
 * Pointers are to device memory. All these calls but attune_check_result only enqueue kernels: they do
 * not allocate, lock, load or synchronize, so a graph can capture them.
 *
 * Whatever the lengths, offsets and page ids hold, kernels stay within the sizes that the call gives. Tokens
 * that do not fit are dropped without an error; ATTUNE_OPTION_CHECK_INDICES reports them. */

/* [outer, tokens, heads, channels], with the first three in any order in memory. Channels are contiguous. The
 * address and the strides are multiples of 8 elements. No stride is negative. An empty tensor may be null. */
typedef struct attune_tensor {
  const void* data;           /* Written where the field says so. */
  int64_t outer_stride_bytes; /* Between sequences if dense, between pages if paged, and 0 if packed. */
  int64_t token_stride_bytes;
  int64_t head_stride_bytes;
} attune_tensor;

/* float [batch, heads]. A stride of 0 shares a value. */
typedef struct attune_head_values {
  const float* data;
  int64_t batch_stride_bytes;
  int64_t head_stride_bytes;
} attune_head_values;

/* float [batch, heads_q, tokens] with contiguous tokens, which are numbered like O's. It is a natural log. */
typedef struct attune_lse {
  const float* data;          /* Written where the field says so. */
  int64_t batch_stride_bytes; /* 0 if packed. */
  int64_t head_stride_bytes;
} attune_lse;

/* Where the sequences lie along a tensor's token axis. With cu_seqlens it is packed, and otherwise dense. */
typedef struct attune_sequences {
  int64_t tokens;            /* The size of that axis. */
  const int32_t* cu_seqlens; /* [batch + 1]: where each begins and, without seq_lens, ends. */
  const int32_t* seq_lens;   /* [batch]: their lengths. With neither array, each is `tokens` long. */
} attune_sequences;

/* Keys and values. Whatever lies past a sequence's end, or in pages wholly behind the window, may hold
 * anything, and so may those pages' ids. */
typedef struct attune_kv {
  attune_tensor k; /* Its token stride is at most 32 MiB, as is V's. */
  attune_tensor v; /* With ATTUNE_OPTION_V_IN_K: all zero, or equal to k. */
  /* ATTUNE_KV_VECTORIZED only. With x elements in 16 bytes, K's channel d lies d / x group strides and d % x
   * elements into its token, and V's token t lies t / x token strides and t % x elements into its channel.
   * Addresses and strides are multiples of 16 bytes, and these two are below 2 MiB.
   *
   *                                           token stride       group or channel stride
   *   K [pages, heads, D / x, P, x]           16                 16 * P
   *   V [pages, heads, P / x, Dv, x]          16 * Dv            16
   *   V [pages, heads, Dv, P], classic vLLM   16                 16 * P / x
   */
  int64_t k_group_stride_bytes;
  int64_t v_channel_stride_bytes;

  /* The lengths count the query tokens' own keys. Paged KV has no cu_seqlens, and gives `tokens` only if
   * no array gives its lengths. */
  attune_sequences sequences;
  /* Optional [batch]: left padding. That many of those keys are skipped, and the next becomes key 0. */
  const int32_t* kv_starts;

  /* Paged only. Page ids are either a block table, [batch, page_ids_size]; or a list, [page_ids_size], in
   * which sequence b has the entries from kv_indptr[b] to kv_indptr[b + 1]. Without seq_lens a list's pages
   * are full, but for the last, which holds kv_last_page_len[b] if that is given. */
  int64_t pages; /* In the pool. */
  const int32_t* page_ids;
  int64_t page_ids_size;
  int64_t page_ids_stride_bytes; /* Between a block table's rows. */
  const int32_t* kv_indptr;
  const int32_t* kv_last_page_len;

  /* fp8 only, and optional: a real value is the stored one times these. They are by KV head. With
   * ATTUNE_OPTION_V_IN_K, give both or neither. */
  attune_head_values k_descale;
  attune_head_values v_descale;
} attune_kv;

/* An array of up to four axes, which are the first of `sizes`. Each has at least one element, and kernels
 * hold every index to its axis. It needs only its elements' alignment. No stride is negative, and the last
 * two axes span less than 4 GiB. */
typedef struct attune_array {
  const void* data;
  int64_t sizes[4];
  int64_t strides_bytes[4];
} attune_array;

/* What score_mod and mask_mod call t0 to t7, f0 to f7, and i0 to i7. */
typedef struct attune_captures {
  attune_array tensors[8];
  float floats[8];
  int32_t ints[8];
} attune_captures;

enum { ATTUNE_BLOCK_HIDDEN = 0, ATTUNE_BLOCK_PARTIAL = 1, ATTUNE_BLOCK_FULL = 2 };

/* More keys for each sequence, from a pool with the same rows and descales as kv.k. */
typedef struct attune_second_pool {
  attune_tensor k;
  int64_t pages;
  int64_t page_size;
  const int32_t* slots; /* [batch, slots_size], as for ATTUNE_SPARSE_TOKENS. */
  int64_t slots_size;
  int64_t slots_stride_bytes;
  const int32_t* seq_lens; /* Optional [batch]: how many of each row count. */
} attune_second_pool;

typedef struct attune_launch_args {
  size_t struct_size;
  void* stream;  /* hipStream_t or cudaStream_t */
  int32_t batch; /* Up to the plan's max_batch. */
  float scale;   /* Multiplies Q K^T, and is usually head_dim^-0.5. It has no default: 0 is a scale. */

  attune_tensor q;
  attune_sequences queries; /* Of q, o, lse and bias. Rows of o and lse outside them are left alone. */
  attune_kv kv;
  attune_tensor o; /* Written. A query that sees no key gets 0. */
  attune_lse lse;  /* Written, and optional. A query that sees no key gets -inf, or its sink. */

  /* At least the plan's workspace_bytes, aligned to 16. It may hold anything, and no other stream may be
   * using it. */
  void* workspace;
  uint64_t workspace_bytes;

  /* Each of the rest is given if and only if the plan has its feature. */
  const uint8_t* key_mask; /* [batch, keys]; 0 hides a key. */
  int64_t key_mask_stride_bytes;
  /* Query i of sequence b sees key j if bit i * seqlen_kv + j is set, counting from the lowest bit of the
   * byte tree_mask[tree_mask_offsets[b]]. */
  const uint8_t* tree_mask;
  const int32_t* tree_mask_offsets;
  int32_t tree_mask_bytes;         /* The size of tree_mask. */
  float softcap;                   /* softcap * tanh(score / softcap) */
  attune_head_values alibi_slopes; /* By query head: adds -slope * |p - j|. */
  attune_tensor bias; /* Like q, with keys for channels. It needs only its elements' alignment. */
  const float* sinks; /* [heads_q]: a logit that takes weight and has no value. */
  /* For fp8 queries, and optional. Its heads are KV heads, and the group stride leads through the query heads
   * of one. */
  attune_head_values q_descale;
  int64_t q_descale_group_stride_bytes;
  /* Optional: the keys in a row of key_mask and of bias. Without it, no more than max_seqlen_kv are read. */
  int64_t mask_width;
  /* Optional: what attune_build_work_list made for this plan and these lengths. Without it, a launch that
   * needs a list makes its own. Launches write to it, so no other stream may be using it. */
  void* work_list;

  /* With ATTUNE_SCORE_DROPOUT: this share of the weights, above 0 and below 1, is dropped, and the others are
   * divided by 1 - dropout. LSE ignores it. The mask depends only on the next three, and on a weight's head,
   * query and key. */
  float dropout;
  int32_t dropout_first_head;          /* The number of query head 0 in the whole model. */
  const uint64_t* dropout_seed;        /* [2], on the device, so that a graph's replays can differ. */
  const int32_t* dropout_sequence_ids; /* Optional [batch]. Without it, they count from 0. */

  attune_captures captures; /* Those that the plan's functions name. */
  /* uint8 [batch, heads_q, blocks of queries, blocks of keys] of ATTUNE_BLOCK_*, counted from each sequence's
   * first query and key. No key of a hidden block is seen, and in a full one mask_mod is not asked. An axis
   * of size 1 is shared. */
  attune_array block_map;
  /* int32 [batch, heads_kv, entries]: which of the sequence's own pages each KV head sees, in any order and
   * none twice. Entry n stands for the keys from n * page_size on. One that is negative or past the sequence
   * is skipped. The masks still apply. */
  attune_array page_lists;
  attune_second_pool second_pool;
  attune_lse largest_scores; /* Written. It leaves out the sink, and is -inf for a query that sees no key. */
} attune_launch_args;

ATTUNE_API attune_status attune_launch(const attune_plan* plan, const attune_launch_args* args);

/* Each gradient is numbered like its tensor, has its type unless it says otherwise, and has strides of its
 * own. Those that are written are written whole: a row outside every sequence, a query that sees no key, and
 * a key that no query sees get zeros. */
typedef struct attune_gradients {
  size_t struct_size;
  attune_tensor d_o; /* Any stride may be 0. Its token stride is at most 32 MiB, as is q's. */
  attune_lse d_lse;  /* Optional. */
  attune_tensor d_q; /* Written. */
  attune_tensor d_k; /* Written. */
  attune_tensor d_v; /* Written. */
  float* d_sinks;    /* Written, and optional: [heads_q], summed over the batch. */
  /* Written, and optional. It is float, has mask_width keys in a row, and has no stride of 0: the caller sums
   * it over the axes along which the bias repeats. */
  attune_tensor d_bias;
  attune_lse delta; /* Written, and optional: each row's sum of dO * O, less dLSE; or 0 if LSE is infinite. */
} attune_gradients;

/* The gradients of a forward call, for a plan with ATTUNE_OPTION_BACKWARD. `args` are that call's, but for
 * the stream and the workspace, and with no work list. Its o and lse are read, and may be those of the same
 * queries over more keys. cu_seqlens must not descend, and no sequence may reach past the next
 * one's beginning, so none shares a key; ATTUNE_OPTION_CHECK_INDICES reports both. A batch of 0 writes only
 * d_sinks.
 *
 * It uses no atomics, so the same call on the same plan and workspace size gives the same bits. */
ATTUNE_API attune_status attune_backward(const attune_plan* plan, const attune_launch_args* args,
                                         const attune_gradients* gradients);

typedef struct attune_work_list_args {
  size_t struct_size;
  void* stream;
  int32_t batch;
  int32_t reserved;
  /* As the launches will give them, the last four in their `kv`. */
  attune_sequences queries;
  attune_sequences keys;
  const int32_t* kv_starts;
  const int32_t* kv_indptr;
  const int32_t* kv_last_page_len;
  /* Written. At least the plan's work_list_bytes, aligned to 16. */
  void* work_list;
  uint64_t work_list_bytes;
} attune_work_list_args;

/* Plans one step from its lengths: which workgroup takes which rows and keys. Every layer's launch of this
 * plan can then use the list. Build it again when the lengths change; a launch with an older list may leave
 * rows unwritten. */
ATTUNE_API attune_status attune_build_work_list(const attune_plan* plan, const attune_work_list_args* args);

typedef struct attune_append_args {
  size_t struct_size;
  void* stream;
  int32_t batch;
  int32_t reserved;
  attune_tensor new_k;         /* heads_kv heads, in the type of the plan's O. */
  attune_tensor new_v;         /* With ATTUNE_OPTION_V_IN_K: all zero. */
  attune_sequences new_tokens; /* They are not held to the plan's bounds on queries. */
  attune_kv kv;                /* Its k and v are written. Its lengths count the new tokens already. */
  /* With ATTUNE_OPTION_CHECK_INDICES only, and as for a launch. */
  void* workspace;
  uint64_t workspace_bytes;
  /* Optional, for paged KV: [new_tokens.tokens]. Token i goes to the slot page * page_size + offset, and is
   * skipped if that is negative or outside the pool, which must have fewer than 2^31 slots. Then the batch is
   * 1, neither new_tokens nor kv has lengths or page ids, and the plan does not check indices. */
  const int64_t* slots;
} attune_append_args;

/* Stores the last tokens of each sequence in the plan's kind of KV, or tokens at their slots. Where that is
 * fp8, they are divided by the descales, clamped to the type's range, and rounded to nearest even. */
ATTUNE_API attune_status attune_append(const attune_plan* plan, const attune_append_args* args);

typedef struct attune_merge_args {
  size_t struct_size;
  void* stream;
  int32_t batch;  /* 1 if packed. */
  int32_t tokens; /* Each of the batch has this many. Neither is held to the plan's bounds. */
  attune_tensor o_a;
  attune_lse lse_a;
  attune_tensor o_b;
  attune_lse lse_b;
  attune_tensor o; /* Written. It may be o_a or o_b. */
  attune_lse lse;  /* Written, and optional. It may be lse_a or lse_b. */
} attune_merge_args;

/* Combines the results of the same queries over two sets of keys. The plan gives O's type, heads_q and
 * head_dim_v. An LSE of -inf or +inf marks an empty result, whose O may hold anything. A learned sink must be
 * in only one of the two. */
ATTUNE_API attune_status attune_merge(const attune_plan* plan, const attune_merge_args* args);

/* With ATTUNE_OPTION_CHECK_INDICES, a launch or an append first checks its lengths, offsets and page ids on
 * the device, and skips each sequence that has a bad one. This waits for the stream, and reports on the last
 * such call that used the workspace, whose `batch` it must be given: ATTUNE_OK, or ATTUNE_BAD_INDEX with the
 * first bad one in the message. So ask after an append, before the launch replaces its result. */
ATTUNE_API attune_status attune_check_result(const attune_plan* plan, void* stream, const void* workspace,
                                             int32_t batch);

#ifdef __cplusplus
}
#endif

#endif /* ATTUNE_ATTUNE_H_ */
