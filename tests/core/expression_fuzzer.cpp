// Fuzzes the parser of score and mask functions, and the names of Problems that hold them.
//
//     fuzz-expression CORPUS_FOLDER [libFuzzer's flags]

#include <cstdlib>

#include "core/expression/parser.h"
#include "core/problem.h"
#include "tests/fuzz_corpus.h"

namespace attune {
namespace {

constexpr const char* kSeeds[] = {
    "d = q - k; 0 <= d < 256 and abs(p - k) <= 64 or not t0_i64[b, k] != i1",
    "30 * tanh(score / 30) + 2 ** -h * (k - p) ** 2 if t1_bool[] else -inf",
    "where(~(q // 7 % -3 ^ 1 << kv_len >> q_len), min(f0, 1e-3), floor(log2(float(-2147483648))))",
    "window_left=9,sink_tokens=2,score_mod=softcap(score,f0),mask_mod=(k<=p)&(p-k<5)&(h>0)",
    "mask_mod=k<=q,block_queries=64,block_keys=128",
    "head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,cache=e4m3fn,sparse=tokens,record=v3.2,second_pool=same"};

template <class Read>
auto if_accepted(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// What was accepted must be accepted again in its canonical form, so those calls may not throw.
void check(const std::string& text) {
  if (const auto function = if_accepted([&] { return Expression::parse(text, "f"); });
      function && *function) {
    if (expr::parse_graph(function->text()) != expr::parse_graph(text)) std::abort();
  }
  for (const char* key : {"", "mask_mod="}) {
    const auto problem = if_accepted([&] { return parse_problem(key + text); });
    if (problem && parse_problem(to_string(*problem)) != *problem) std::abort();
  }
}

}  // namespace
}  // namespace attune

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  attune::seed_corpus(*count, *words, {std::begin(attune::kSeeds), std::end(attune::kSeeds)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  attune::check(std::string(data, data + size));
  return 0;
}
