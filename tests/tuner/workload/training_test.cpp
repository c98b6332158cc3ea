#include "tuner/workload/training.h"

#include <catch2/catch.hpp>

#include <algorithm>

#include "tests/scratch_folder.h"
#include "tuner/workload/model.h"

namespace attune {
namespace {

using Catch::Contains;
using Items = std::vector<WorkItem>;

constexpr Problem kForward{.causal = true};
constexpr Problem kBackward{.causal = true, .pass = Pass::kBackward};
constexpr Problem kServed{.kv = KvStorage::kPaged,
                          .page_size = 16,
                          .causal = true,
                          .cache = CacheType::kE4m3fn,
                          .layout = KvLayout::kVectorized};
constexpr Shape kPrompts{2, 8, 2, 512, 512};

Workload row_with(const std::string& column, const std::string& cell, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  const std::string header = "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,";
  return read_workload(folder.write("w", header + column + "\n2,8,2,512,512,128," + cell + "\n"), deployment);
}

Items backward_items(const Workload& workload) {
  Items items = workload.items();
  std::erase_if(items, [](const WorkItem& item) { return !item.problem.backward(); });
  return items;
}

TEST_CASE("a backward row is unpaged and 16-bit, unless it says otherwise itself") {
  CHECK(row_with("pass", GENERATE("backward", "BWD"), {.page_size = 64, .kv_dtype = DataType::kE4m3fn})
            .items() == Items{{kBackward, kPrompts}});
  CHECK(row_with("pass", "forward").items().at(0).problem.paged());
  CHECK_THAT(row_with("pass,page_size", "backward,16").notes.at(0),
             Contains("paged KV has no backward pass"));
  CHECK_THROWS_WITH(row_with("pass", "both"), Contains("pass must be one of forward, backward"));
}

TEST_CASE("a row's dropout is a share below 1") {
  CHECK(row_with("dropout", "0.1").items().at(0).problem.dropout);
  CHECK_FALSE(row_with("dropout", "0").items().at(0).problem.dropout);
  CHECK_THROWS_WITH(row_with("dropout", GENERATE("1", "10", "-0.5")), Contains("below 1"));
}

TEST_CASE("training adds both passes once, for the steps that have a backward pass") {
  Workload served;
  served.add({kServed, kPrompts, 3});
  served.add({kServed, {2, 8, 2, 1, 512}});
  served.add({kServed, with_lengths(kPrompts, {{1, 300}, {512, 512}})});
  served.add({{.head_dim = 512, .head_dim_v = 512}, kPrompts});
  const Workload trained = with_training(served);
  CHECK(backward_items(trained) == Items{{kBackward, kPrompts, 3}});
  CHECK(trained.has(kForward, kPrompts));
  CHECK(trained.items().size() == served.items().size() + 2);
  REQUIRE(trained.notes.size() == 2);
  CHECK_THAT(trained.notes[0] + trained.notes[1],
             Contains("decode from a paged cache") && Contains("not 512"));
  CHECK(with_training(trained).items() == trained.items());
}

TEST_CASE("a model trains its prefill layers on whole sequences, with its config's dropout") {
  const ScratchFolder folder;
  const std::string share = GENERATE("0.0", "0.1");
  folder.write("config.json", R"({"num_attention_heads": 16, "num_hidden_layers": 3, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "max_position_embeddings": 4096,
      "attention_dropout": )" + share +
                                  "}");
  const Model model = read_model(folder.path(), {});
  CHECK(backward_items(workload_of(model)).empty());
  const Workload workload = workload_of(model, /*training=*/true);
  const Items items = backward_items(workload);
  CHECK(std::ranges::count_if(items, &Shape::is_mixed, &WorkItem::shape) == 1);
  for (const auto& [problem, shape, weight] : items) {
    CHECK(problem ==
          Problem{.head_dim = 192, .causal = true, .dropout = share == "0.1", .pass = Pass::kBackward});
    CHECK(shape.tokens_q() == shape.tokens_kv());
    CHECK(shape.seqlen_q <= 4096);
    CHECK(workload.has(with_pass(problem, Pass::kForward), shape));
  }
}

}  // namespace
}  // namespace attune
