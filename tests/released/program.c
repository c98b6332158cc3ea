// A program written for release 0.1.0: it is compiled against that release's attune.h, and linked with
// today's libattune. For each plan that the release's workload tunes, it appends random tokens to a paged
// cache, runs attention, merges two halves, and has a bad page id reported. It compares with float64, prints
// each plan's description, and exits with 1 at the first fault.
//
// Usage: released-program PACK DEVICE, where DEVICE is sim:mi300x or sim:mi355x.

#include <attune/attune.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The simulator supplies these, so HIP's headers are not needed. A copy of kind 4 goes by its addresses.
int hipSetDevice(int ordinal);
int hipMalloc(void** pointer, size_t bytes);
int hipMemcpy(void* to, const void* from, size_t bytes, int kind);

enum {
  kBatch = 2,
  kHeadsQ = 4,
  kHeadsKv = 2,
  kDim = 32,
  kMostQueries = 40,
  kMostKeys = 1200,
  kPageSize = 16,
  kColumns = kMostKeys / kPageSize,  // Of the block table.
  kPages = kBatch * kColumns,
  kFirstPartKeys = 512,  // Where the keys are divided for the merge.
  kRowBytes = 2 * kDim
};

static const int32_t kLengths[kBatch] = {kMostKeys, 707};
static const float kScale = 0.177F;

// The tensors are dense bf16, and the cache is NHD.
static uint16_t queries[kBatch][kMostQueries][kHeadsQ][kDim], outputs[kBatch][kMostQueries][kHeadsQ][kDim];
static uint16_t keys[kBatch][kMostKeys][kHeadsKv][kDim], values[kBatch][kMostKeys][kHeadsKv][kDim];
static float lses[kBatch][kHeadsQ][kMostQueries];
static int32_t block_table[kPages];

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s (attune's last error: %s)\n", what, attune_last_error());
  exit(1);
}

static void must(attune_status status) { require(status == ATTUNE_OK, "a call of attune"); }

static void copy(void* to, const void* from, size_t bytes) {
  require(hipMemcpy(to, from, bytes, 4) == 0, "hipMemcpy");
}

static void* uploaded(const void* data, size_t bytes) {
  void* device = NULL;
  require(hipMalloc(&device, bytes) == 0, "hipMalloc");
  copy(device, data, bytes);
  return device;
}

// Every bf16 and float in it is NaN.
static void* poisoned(size_t bytes) {
  void* host = malloc(bytes);
  require(host != NULL, "malloc");
  void* device = uploaded(memset(host, 0xFF, bytes), bytes);
  free(host);
  return device;
}

static double widen(uint16_t value) {
  const uint32_t bits = (uint32_t)value << 16;
  float wide = 0;
  memcpy(&wide, &bits, sizeof(wide));
  return wide;
}

// Uniform, with unit variance.
static void randomize(uint16_t* data, size_t bytes) {
  static uint64_t state = 1;
  for (size_t at = 0; at < bytes / sizeof(*data); ++at) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const float value = (float)(sqrt(12) * (ldexp((double)(state >> 32), -32) - 0.5));
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    data[at] = bits >> 16;
  }
}

static attune_tensor tensor(const void* data, int64_t tokens, int64_t heads) {
  return (attune_tensor){data, tokens * heads * kRowBytes, heads * kRowBytes, kRowBytes};
}

static attune_tensor new_output(void) { return tensor(poisoned(sizeof(outputs)), kMostQueries, kHeadsQ); }

static attune_lse new_lse(void) {
  return (attune_lse){poisoned(sizeof(lses)), sizeof(lses[0]), sizeof(lses[0][0])};
}

// Returns the LSE of a query that sees `seen` keys.
static double reference(int sequence, int token, int head, int seen, double row[kDim]) {
  const int head_kv = head / (kHeadsQ / kHeadsKv);
  double sum = 0;
  memset(row, 0, kDim * sizeof(*row));
  for (int key = 0; key < seen; ++key) {
    double score = 0;
    for (int channel = 0; channel < kDim; ++channel)
      score += widen(queries[sequence][token][head][channel]) * widen(keys[sequence][key][head_kv][channel]);
    const double weight = exp(kScale * score);
    sum += weight;
    for (int channel = 0; channel < kDim; ++channel)
      row[channel] += weight * widen(values[sequence][key][head_kv][channel]);
  }
  for (int channel = 0; channel < kDim; ++channel) row[channel] /= sum;
  return log(sum);
}

static void compare(attune_tensor o, attune_lse lse, int tokens, const char* what) {
  copy(outputs, o.data, sizeof(outputs));
  copy(lses, lse.data, sizeof(lses));
  double squared_error = 0, squared_size = 0;
  for (int sequence = 0; sequence < kBatch; ++sequence) {
    for (int token = 0; token < tokens; ++token) {
      for (int head = 0; head < kHeadsQ; ++head) {
        double row[kDim];
        const double expected =
            reference(sequence, token, head, kLengths[sequence] - tokens + token + 1, row);
        require(fabs(lses[sequence][head][token] - expected) < 3e-3, what);
        for (int channel = 0; channel < kDim; ++channel) {
          squared_error += pow(widen(outputs[sequence][token][head][channel]) - row[channel], 2);
          squared_size += pow(row[channel], 2);
        }
      }
    }
  }
  require(sqrt(squared_error / squared_size) < 4e-3, what);
}

// One query for each sequence, which sees every key of both parts.
static void merge_two_parts(const attune_plan* plan, const attune_launch_args* whole) {
  const int32_t lengths[2][kBatch] = {{kFirstPartKeys, kFirstPartKeys},
                                      {kLengths[0] - kFirstPartKeys, kLengths[1] - kFirstPartKeys}};
  attune_launch_args parts[2] = {*whole, *whole};
  parts[1].kv.page_ids += kFirstPartKeys / kPageSize;
  parts[1].kv.page_ids_size -= kFirstPartKeys / kPageSize;
  for (int part = 0; part < 2; ++part) {
    parts[part].kv.sequences.seq_lens = uploaded(lengths[part], sizeof(lengths[part]));
    parts[part].o = new_output();
    parts[part].lse = new_lse();
    must(attune_launch(plan, &parts[part]));
  }
  const attune_merge_args merge = {.struct_size = sizeof(merge),
                                   .batch = kBatch,
                                   .tokens = 1,
                                   .o_a = parts[0].o,
                                   .lse_a = parts[0].lse,
                                   .o_b = parts[1].o,
                                   .lse_b = parts[1].lse,
                                   .o = new_output(),
                                   .lse = new_lse()};
  must(attune_merge(plan, &merge));
  compare(merge.o, merge.lse, 1, "the merge");
}

static void report_bad_page(const attune_plan* plan, attune_launch_args args) {
  int32_t table[kPages];
  memcpy(table, block_table, sizeof(table));
  table[kColumns + 3] = kPages;
  args.kv.page_ids = uploaded(table, sizeof(table));
  must(attune_launch(plan, &args));
  require(attune_check_result(plan, NULL, args.workspace, kBatch) == ATTUNE_BAD_INDEX, "the index check");
  require(strstr(attune_last_error(), "sequence 1") != NULL, "the index check's message");
}

// With `splits` of 0 the plan takes the winner's.
static void exercise(attune_context* context, int numerics, int tokens, int splits) {
  const attune_plan_desc desc = {.struct_size = sizeof(desc),
                                 .dtype = ATTUNE_DTYPE_BF16,
                                 .head_dim = kDim,
                                 .heads_q = kHeadsQ,
                                 .heads_kv = kHeadsKv,
                                 .kv = ATTUNE_KV_PAGED,
                                 .page_size = kPageSize,
                                 .mask = ATTUNE_MASK_CAUSAL,
                                 .numerics = numerics,
                                 .options = ATTUNE_OPTION_CHECK_INDICES,
                                 .max_batch = kBatch,
                                 .max_seqlen_q = tokens,
                                 .max_seqlen_kv = kMostKeys,
                                 .splits = splits};
  attune_plan* plan = NULL;
  must(attune_plan_create(context, &desc, &plan));
  attune_plan_info info = {.struct_size = sizeof(info)};
  must(attune_plan_get_info(plan, &info));
  require(info.match == ATTUNE_MATCH_EXACT, "the pack has a winner for the shape");
  require(splits == 0 || info.splits == splits, "the plan has the splits that were asked for");
  puts(info.description);

  const attune_append_args append = {
      .struct_size = sizeof(append),
      .batch = kBatch,
      .new_k = tensor(uploaded(keys, sizeof(keys)), kMostKeys, kHeadsKv),
      .new_v = tensor(uploaded(values, sizeof(values)), kMostKeys, kHeadsKv),
      .new_tokens = {.tokens = kMostKeys, .seq_lens = uploaded(kLengths, sizeof(kLengths))},
      .kv = {.k = tensor(poisoned(sizeof(keys)), kPageSize, kHeadsKv),
             .v = tensor(poisoned(sizeof(values)), kPageSize, kHeadsKv),
             .sequences = {.seq_lens = uploaded(kLengths, sizeof(kLengths))},
             .pages = kPages,
             .page_ids = uploaded(block_table, sizeof(block_table)),
             .page_ids_size = kColumns,
             .page_ids_stride_bytes = kColumns * sizeof(int32_t)},
      .workspace = poisoned(info.workspace_bytes),
      .workspace_bytes = info.workspace_bytes};
  must(attune_append(plan, &append));
  must(attune_check_result(plan, NULL, append.workspace, kBatch));

  const attune_launch_args launch = {.struct_size = sizeof(launch),
                                     .batch = kBatch,
                                     .scale = kScale,
                                     .q = tensor(uploaded(queries, sizeof(queries)), kMostQueries, kHeadsQ),
                                     .queries = {.tokens = tokens},
                                     .kv = append.kv,
                                     .o = new_output(),
                                     .lse = new_lse(),
                                     .workspace = append.workspace,
                                     .workspace_bytes = append.workspace_bytes};
  must(attune_launch(plan, &launch));
  must(attune_check_result(plan, NULL, launch.workspace, kBatch));
  compare(launch.o, launch.lse, tokens, "attention over the appended tokens");
  if (tokens == 1) merge_two_parts(plan, &launch);
  report_bad_page(plan, launch);
  attune_plan_destroy(plan);
}

int main(int count, char** words) {
  require(count == 3, "usage: released-program PACK DEVICE");
  require(hipSetDevice(strcmp(words[2], "sim:mi355x") == 0) == 0, "hipSetDevice");
  randomize(&queries[0][0][0][0], sizeof(queries));
  randomize(&keys[0][0][0][0], sizeof(keys));
  randomize(&values[0][0][0][0], sizeof(values));
  // 7 shares no factor with the number of pages, so this uses each page once.
  for (int entry = 0; entry < kPages; ++entry) block_table[entry] = entry * 7 % kPages;

  const attune_context_desc desc = {.struct_size = sizeof(desc), .device = words[2], .pack_path = words[1]};
  attune_context* context = NULL;
  must(attune_context_create(&desc, &context));
  exercise(context, ATTUNE_NUMERICS_FAST, 1, 0);
  exercise(context, ATTUNE_NUMERICS_FAST, 1, 3);
  exercise(context, ATTUNE_NUMERICS_FAST, kMostQueries, 0);
  exercise(context, ATTUNE_NUMERICS_INVARIANT, 1, 0);
  attune_context_destroy(context);
  return 0;
}
