// Usage: bench-versus-peers sim:CHIP PEERS_FOLDER [TITLE]. Estimates attune's tuned kernels beside the best
// of others: for prefill, fp8, MLA, decode and the backward pass. TITLE keeps the tables whose titles begin
// so.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "../ratios.h"
#include "benchmarks/simulator/peer.h"
#include "contest.h"
#include "core/process/main_support.h"
#include "simulator/harness/client.h"
#include "tuner/measure/least_cost.h"

namespace attune {
namespace {

namespace harness = sim::harness;

constexpr std::string_view kPublishedDecode = "split decode, warm";

struct Match {
  std::string title;
  std::string problem;
  std::vector<Shape> shapes;
  std::vector<std::string> peers;
};

std::vector<Shape> squares(int batch, int heads_q, int heads_kv, const std::vector<int>& lengths) {
  std::vector<Shape> shapes;
  shapes.reserve(lengths.size());
  for (const int length : lengths) shapes.push_back({batch, heads_q, heads_kv, length, length});
  return shapes;
}

// aiter_mla's merge is a lower bound, so it is the peer only where the real one is missing.
Match mla(bool has_merge) {
  Match match{"MLA decode",
              "head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,page_size=1,causal=1",
              {},
              {has_merge ? "aiter_mla_merged" : "aiter_mla", "aiter_mla_persistent"}};
  for (const int heads : {16, 32, 64, 128}) {
    for (const int queries : {1, 2})
      match.shapes.insert(match.shapes.end(),
                          {{16, heads, 1, queries, 4096}, {64, heads, 1, queries, 16384}});
  }
  return match;
}

Match backward(const std::vector<std::string>& peers) {
  return {"backward, causal", "causal=1,pass=backward", squares(16, 64, 8, {1024, 8192}), peers};
}

// The shapes are those that MoonMath and HipKittens publish. attune reads pages, where the peers' prefill is
// dense.
std::vector<Match> matches_on(const std::string& chip, bool has_mla_merge) {
  const std::string pages = "kv=paged,page_size=16";
  const std::vector<Shape> fp8_prompts = squares(1, 32, 32, {4096, 16384});
  if (chip == "mi300x") {
    return {{"prefill", pages, squares(2, 24, 24, {8192, 32768}), {"aiter_fwd_bf16_rtna", "moonmath_rtna"}},
            {"fp8 prefill", "dtype=e4m3fnuz", fp8_prompts, {"aiter_fwd_fp8"}},
            mla(has_mla_merge),
            backward({"aiter_bwd_a32", "aiter_bwd_a16"})};
  }
  const std::vector<Shape> prompts = squares(16, 64, 8, {1024, 4096, 8192});
  const std::vector<std::string> forward = {"aiter_fwd_bf16", "hipkittens_fwd"};
  return {{"prefill", pages, prompts, forward},
          {"prefill, causal", pages + ",causal=1", prompts, forward},
          {"prefill, head size 64", pages + ",head_dim=64,head_dim_v=64", prompts, {"hipkittens_fwd"}},
          {"fp8 prefill", "dtype=e4m3fn", fp8_prompts, {"aiter_fwd_fp8", "aiter_fwd_fp8_v4"}},
          mla(has_mla_merge),
          backward({"aiter_bwd_a32", "aiter_bwd_a16", "hipkittens_bwd"})};
}

bool takes_heads(const harness::Peer& peer, const Shape& shape) {
  return std::ranges::count(peer.checked_shapes, shape.heads_q, &harness::AttentionShape::heads_q) > 0;
}

void play(const Match& match, Contest& contest, const std::vector<harness::Peer>& peers) {
  const Problem problem = parse_problem(match.problem);
  std::vector<double> speeds;
  fmt::print("\n{}\n", match.title);
  for (const Shape& shape : match.shapes) {
    const Timing ours = contest.attune(problem, shape);
    const double flops = least_cost(problem, shape).flops;
    fmt::print("{}: attune {:.1f} us, {:.0f} TFLOP/s", to_string(shape), ours.time_us,
               flops / ours.time_us / 1e6);
    // The profile is of the last launch, and the peak is that of the 16-bit types.
    if (!std::isnan(ours.cycles) && !problem.backward() && !is_fp8(problem.dtype))
      fmt::print(", {:.1f}% of the peak for each cycle",
                 100 * flops / ours.cycles / ours.peak_flops_per_cycle);
    fmt::print(" ({})\n", ours.winner);
    double best_us = HUGE_VAL;
    for (const harness::Peer& peer : peers) {
      if (std::ranges::count(match.peers, peer.name) == 0 || (problem.v_in_k && !takes_heads(peer, shape)))
        continue;
      harness::use_chip(peer.chip);
      const double time_us =
          peer.estimate_us({shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv,
                            problem.causal && shape.seqlen_q > 1, problem.head_dim},
                           ATTUNE_SIM_ESTIMATE);
      fmt::print("    {:22} {:10.1f} us, speed {:.2f}\n", peer.name, time_us, time_us / ours.time_us);
      best_us = std::min(best_us, time_us);
    }
    if (best_us != HUGE_VAL) speeds.push_back(best_us / ours.time_us);
  }
  print_ratios("speed over the best peer", speeds);
}

// The split kernel of github.com/ROCm/aiter/pull/4794 has no code object there, so these are its published
// times on gfx950. They were taken with warm caches. The head counts are assumed.
void play_published_decode(Contest& contest) {
  struct Published {
    int batch, keys;
    double time_us;
  };
  constexpr auto kTimes = std::to_array<Published>({{1, 2048, 16.0},
                                                    {32, 2048, 16.3},
                                                    {1, 8192, 16.6},
                                                    {16, 8192, 23.9},
                                                    {32, 8192, 41.1},
                                                    {1, 32768, 17.8},
                                                    {4, 32768, 27.2},
                                                    {8, 32768, 42.5},
                                                    {16, 32768, 93.4},
                                                    {32, 32768, 179.3}});
  std::vector<double> speeds;
  fmt::print("\n{}\n", kPublishedDecode);
  contest.set_warm(true);
  for (const auto& [batch, keys, time_us] : kTimes) {
    const Shape shape{batch, 16, 2, 1, keys};
    const Timing ours = contest.attune(parse_problem("kv=paged,page_size=16,causal=1"), shape);
    fmt::print("{}: attune {:.1f} us, published {:.1f} us, speed {:.2f} ({})\n", to_string(shape),
               ours.time_us, time_us, speeds.emplace_back(time_us / ours.time_us), ours.winner);
  }
  contest.set_warm(false);
  print_ratios("speed over the published time", speeds);
}

int benchmark(std::span<char*> words) {
  constexpr std::string_view kSimulated = "sim:";
  if (words.size() < 3 || words.size() > 4 || !std::string_view(words[1]).starts_with(kSimulated))
    throw InputError("usage: bench-versus-peers sim:CHIP PEERS_FOLDER [TITLE]");
  Contest contest(words[1], {});
  const std::string chip = words[1] + kSimulated.size();
  std::vector<harness::Peer> peers = harness::find_peers(words[2]);
  std::erase_if(peers, [&](const harness::Peer& peer) { return peer.chip != chip; });
  if (peers.empty()) throw InputError(fmt::format("{} holds no peer for {}", words[2], chip));
  fmt::print("{}: every time is an estimate.\n", contest.device().model);
  const std::string_view title = words.size() > 3 ? words[3] : "";
  const bool has_mla_merge = std::ranges::count(peers, "aiter_mla_merged", &harness::Peer::name) > 0;
  for (const Match& match : matches_on(chip, has_mla_merge)) {
    if (match.title.starts_with(title)) play(match, contest, peers);
  }
  if (chip == "mi355x" && kPublishedDecode.starts_with(title)) play_published_decode(contest);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-versus-peers",
                                [&] { return attune::benchmark({words, words + count}); });
}
