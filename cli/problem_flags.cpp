#include "cli/problem_flags.h"

namespace attune {

void declare(const Command& command, CommonFlags& flags) {
  command.option("--kv-dtype", "TYPE", flags.kv_dtype,
                 "fp8 K and V: e4m3fnuz on gfx942, and e4m3fn elsewhere");
  command.option("--kv-layout", "LAYOUT", flags.kv_layout,
                 "A page's axes: nhd, hnd, vectorized or vllm-classic (nhd)");
  command.flag("--causal", flags.causal, "A query sees no key after its own place");
  command.flag("--top-left", flags.top_left,
               "Query i stands at key i; otherwise the last query stands at the last key");
  command.option("--window", "LEFT,RIGHT", flags.window,
                 "Keys seen before and after a query's place; -1 is all (-1,-1)");
  command.option("--sink-tokens", "N", flags.sink_tokens,
                 "First keys that stay visible behind a window or a chunk (0)");
  command.option("--chunk", "N", flags.chunk, "A query sees only its own chunk of this many keys");
  for (const CallField& field : scalar_features()) {
    command.option(flag_of(field), "X", flags.scalars[field.name], std::string(field.help) + "; 0 is none");
  }
  command.option("--score-mod", "TEXT", flags.score_mod,
                 "A function of each score, as in 'score + f0 * (k - p)'");
  command.option("--mask-mod", "TEXT", flags.mask_mod, "Which keys a query sees, as in 'k <= p or k < i0'");
  command.option("--block-size", "QUERIES,KEYS", flags.block_size, "Of the blocks in a block map");
  declare(command, flags.sparse);
  command.option("--numerics", "fast|invariant", flags.numerics, "(fast)");
}

void declare(const Command& command, SparseFlags& flags) {
  command.option("--record", "v3.2|v4|v4.1", flags.record, "Listed tokens are DeepSeek's fp8 records");
  command.option("--second-pool", "TYPE", flags.second_pool,
                 "A second pool's elements: same, or for records e4m3fn or e4m3fnuz");
  command.flag("--largest-scores", flags.largest_scores, "Also write each row's largest score");
  command.flag("--flash-mla-lse", flags.flash_mla_lse,
               "LSE leaves out the sink, and is +inf for an empty row");
}

}  // namespace attune
