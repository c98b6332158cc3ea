#include <catch2/catch.hpp>

#include "core/digest.h"
#include "core/problem.h"
#include "core/shape.h"

namespace attune {
namespace {

using Catch::Contains;

// Databases and packs store these names, so they may never change.
TEST_CASE("records have fixed names, and come back from them") {
  const Problem paged{DataType::kFp16, 64, 64, KvStorage::kPaged, 544, true};
  CHECK(to_string(paged) == "dtype=fp16,head_dim=64,head_dim_v=64,kv=paged,page_size=544,causal=1");
  CHECK(to_string(Problem{}) == "dtype=bf16,head_dim=128,head_dim_v=128,kv=packed,causal=0");
  CHECK(parse_problem(to_string(paged)) == paged);
  CHECK(parse_problem("numerics=invariant").numerics == Numerics::kInvariant);

  CHECK(parse_problem("head_dim=64") == Problem{.head_dim = 64, .head_dim_v = 64});
  CHECK(parse_problem("head_dim_v=128,head_dim=192") == Problem{.head_dim = 192});

  const Shape shape{8, 32, 4, 1, 4096};
  CHECK(to_string(shape) == "batch=8,heads_q=32,heads_kv=4,seqlen_q=1,seqlen_kv=4096");
  CHECK(parse_shape(to_string(shape)) == shape);
}

TEST_CASE("a bad name is refused with its cause") {
  CHECK_THROWS_WITH(parse_problem("dtype=fp32"),
                    "dtype must be one of bf16, fp16, e4m3fn, e4m3fnuz, not 'fp32'");
  CHECK_THROWS_WITH(parse_problem("causal=yes"), "causal must be 0 or 1, not 'yes'");
  CHECK_THROWS_WITH(parse_problem("head_dim=12x"), "head_dim must be a whole number, not '12x'");
  CHECK_THROWS_WITH(parse_problem("head_dim=99999999999"), Contains("within its type's range"));
  CHECK_THROWS_WITH(parse_problem("causal"), "expected key=value, not 'causal'");
  CHECK_THROWS_WITH(parse_problem("causal=1,causal=0"), "'causal' is given twice");
  CHECK_THROWS_WITH(parse_problem("window=4"), Contains("unknown key 'window'"));
  CHECK_THROWS_WITH(parse_problem("page_size=16"), Contains("packed KV has no page size"));
  CHECK_THROWS_WITH(parse_shape("heads_q=32,heads_kv=5"), "32 query heads do not divide among 5 KV heads");
  CHECK_THROWS_WITH(parse_shape("heads_kv=0"), Contains("heads_kv must be from 1"));
  CHECK_THROWS_WITH(parse_shape("heads_q=4096,seqlen_q=1000000"), Contains("seqlen_q times"));
  CHECK_THROWS_WITH(parse_shape("batch=1,heads_q=8,heads_kv=2,seqlen_kv=9"), Contains("lacks seqlen_q"));
}

TEST_CASE("the digest is XXH3-128") { CHECK(digest("") == "99aa06d3014798d86001c324468d497f"); }

TEST_CASE("a shape with mixed lengths reads back, and its other sizes follow from them") {
  const Shape shape = parse_shape("heads_q=8,heads_kv=2,length_mix=1x300 1x300+0x0+64x200");
  CHECK(to_string(shape) ==
        "batch=4,heads_q=8,heads_kv=2,seqlen_q=64,seqlen_kv=300,length_mix=1x300*2+0x0+64x200");
  CHECK(parse_shape(to_string(shape)) == shape);
  CHECK(mix_summary(shape) == "66 queries, 800 keys");
  CHECK(parse_shape("heads_q=8,heads_kv=2,length_mix=1x300*5") == Shape{5, 8, 2, 1, 300});
}

TEST_CASE("a bad mix of lengths is refused with its cause") {
  const auto parse = [](const std::string& rest) {
    return parse_shape("heads_q=8,heads_kv=2,length_mix=" + rest);
  };
  CHECK_THROWS_WITH(parse("300"), Contains("QUERIESxKEYS"));
  CHECK_THROWS_WITH(parse("1x-4"), Contains("keys in length_mix"));
  CHECK_THROWS_WITH(parse("1x4*0"), Contains("a count in length_mix"));
  CHECK_THROWS_WITH(parse("1x4*4096+1x5"), Contains("the number of sequences"));
  CHECK_THROWS_WITH(parse("1x4+1x5,batch=3"), "batch is 3, but length_mix gives 2");
}

}  // namespace
}  // namespace attune
