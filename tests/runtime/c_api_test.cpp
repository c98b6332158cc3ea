#include <catch2/catch.hpp>

#include <cmath>
#include <future>
#include <thread>

#include "db/database.h"
#include "tests/scratch_folder.h"
#include "tests/tuner/small_kernels.h"
#include "tuner/verify/device_batch.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/reference.h"
#include "tuner/verify/stream.h"
#include "tuner/verify/through_api.h"
#include "tuner/workload/workload.h"

namespace attune {
namespace {

using Catch::Contains;

// A context and a split plan on the simulator, and a batch for it.
class Session {
 public:
  Session() {
    REQUIRE(attune_context_create(&context_desc, &context) == ATTUNE_OK);
    desc.splits = 3;
    REQUIRE(attune_plan_create(context, &desc, &plan) == ATTUNE_OK);
    REQUIRE(attune_plan_get_info(plan, &info) == ATTUNE_OK);
    workspace = Buffer(gpu, info.workspace_bytes);
    args = batch.call();
    args.workspace = workspace.pointer();
    args.workspace_bytes = workspace.size_bytes();
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    attune_context_destroy(context);
    attune_plan_destroy(plan);
  }

  static Inputs random_inputs() {
    Inputs inputs(kSmallProblem, 4, 2, {{2, 300}, {1, 17}});
    inputs.randomize(3);
    return inputs;
  }

  std::string pack = serialize(Pack{.kernels = {small_kernel()}, .defaults = {0}});
  attune_context_desc context_desc{sizeof(context_desc), "sim:mi300x", nullptr, pack.data(), pack.size()};
  // The bounds are well above the real sizes.
  attune_plan_desc desc = plan_desc(kSmallProblem, {5, 4, 2, 4, 4096});
  attune_context* context = nullptr;
  attune_plan* plan = nullptr;
  attune_plan_info info{sizeof(info)};
  Gpu gpu{"sim:mi300x"};
  Inputs inputs = random_inputs();
  DeviceBatch batch{gpu, inputs, {.strides = Strides::kPadded}};
  Buffer workspace;
  attune_launch_args args{};
};

TEST_CASE_METHOD(Session, "a launch within the plan's bounds is right, after its context has gone") {
  attune_context_destroy(std::exchange(context, nullptr));
  pack.assign(pack.size(), 'x');
  CHECK(info.match == ATTUNE_MATCH_DEFAULT);
  CHECK(info.splits == 3);
  REQUIRE(attune_launch(plan, &args) == ATTUNE_OK);
  CHECK(compare(inputs, batch.read_all()).failure.empty());
}

TEST_CASE_METHOD(Session, "a scale of zero is a scale") {
  args.scale = 0;
  REQUIRE(attune_launch(plan, &args) == ATTUNE_OK);
  CHECK(batch.read_all().at({1, 0, 0}).lse == Approx(std::log(17)));
}

TEST_CASE_METHOD(Session, "a launch refuses what a kernel would misread, and enqueues nothing") {
  std::string cause;
  const auto expect = [&](auto& field, auto value, const char* text) {
    field = value;
    cause = text;
  };
  SECTION("null") { expect(args.kv.v.data, nullptr, "v is null"); }
  SECTION("address") { expect(args.q.data, static_cast<const char*>(args.q.data) + 2, "q is not aligned"); }
  SECTION("stride") { expect(args.o.head_stride_bytes, 136, "o has a stride"); }
  SECTION("negative stride") { expect(args.kv.k.outer_stride_bytes, -16, "k has a negative stride"); }
  SECTION("huge stride") { expect(args.kv.v.token_stride_bytes, 1 << 26, "over 32 MiB"); }
  SECTION("table") { expect(args.kv.page_ids, nullptr, "page_ids is null"); }
  SECTION("packed lengths") {
    expect(args.kv.sequences.cu_seqlens, args.queries.cu_seqlens, "cu_seqlens has no meaning");
  }
  SECTION("workspace") { expect(args.workspace_bytes, args.workspace_bytes - 1, "workspace_bytes is less"); }
  SECTION("batch") { expect(args.batch, 6, "max_batch"); }
  SECTION("scale") { expect(args.scale, NAN, "scale is not finite"); }
  SECTION("forgotten stride") { expect(args.lse.head_stride_bytes, 0, "lse has a stride of 0"); }
  SECTION("forgotten size") { expect(args.kv.pages, 0, "kv.pages is 0"); }
  SECTION("forgotten table") {
    args.kv.page_ids = nullptr;
    expect(args.kv.page_ids_size, 0, "kv.page_ids is empty");
  }
  SECTION("too many tokens") { expect(args.queries.tokens, 21, "max_tokens_q"); }
  SECTION("dense and too long") { expect(args.queries, attune_sequences{5}, "max_seqlen_q"); }
  SECTION("packed with a batch stride") { expect(args.q.outer_stride_bytes, 16, "q is packed"); }
  SECTION("no lengths") { expect(args.kv.sequences.seq_lens, nullptr, "needs seq_lens or kv_indptr"); }
  const int32_t* some = args.queries.cu_seqlens;
  const auto* floats = args.lse.data;
  SECTION("two tables") { expect(args.kv.kv_indptr, some, "must be 0 with kv_indptr"); }
  SECTION("last page") { expect(args.kv.kv_last_page_len, some, "kv_last_page_len has no meaning"); }
  SECTION("left padding") { expect(args.kv.kv_starts, some, "needs ATTUNE_OPTION_KV_STARTS"); }
  SECTION("vectorized") { expect(args.kv.k_group_stride_bytes, 256, "only for ATTUNE_KV_VECTORIZED"); }
  SECTION("descale") { expect(args.kv.v_descale.data, floats, "v_descale has no meaning"); }
  SECTION("query descale") { expect(args.q_descale_group_stride_bytes, 4, "q_descale has no meaning"); }
  SECTION("stride of no LSE") { expect(args.lse.data, nullptr, "lse is null, but has a stride"); }
  SECTION("softcap") { expect(args.softcap, 30.0F, "needs ATTUNE_SCORE_SOFTCAP"); }
  SECTION("ALiBi") { expect(args.alibi_slopes.data, floats, "alibi_slopes has no meaning"); }
  SECTION("bias") { expect(args.bias.data, floats, "bias has no meaning"); }
  SECTION("sinks") { expect(args.sinks, floats, "sinks has no meaning"); }
  SECTION("key mask") { expect(args.key_mask_stride_bytes, 1, "key_mask has no meaning"); }
  SECTION("tree mask") { expect(args.tree_mask_offsets, some, "tree_mask_offsets has no meaning"); }
  SECTION("tree mask's size") { expect(args.tree_mask_bytes, 8, "tree_mask is null"); }
  SECTION("captured tensor") { expect(args.captures.tensors[3].data, floats, "t3 has no meaning"); }
  SECTION("captured scalar") { expect(args.captures.ints[7], 1, "a captured scalar has no meaning"); }
  SECTION("block map") { expect(args.block_map.data, floats, "block_map has no meaning"); }
  SECTION("page lists") { expect(args.page_lists.data, some, "page_lists has no meaning"); }
  SECTION("second pool") { expect(args.second_pool.page_size, 1, "needs the plan's second_kv_dtype"); }
  SECTION("largest scores") {
    expect(args.largest_scores.data, args.lse.data, "largest_scores has no meaning");
  }
  SECTION("size") { expect(args.struct_size, 0U, "struct_size"); }
  CHECK(attune_launch(plan, &args) == ATTUNE_INVALID_ARGUMENT);
  CHECK_THAT(attune_last_error(), Contains(cause));
  CHECK(std::isnan(batch.read_all().at({}).lse));
}

TEST_CASE_METHOD(Session, "an append refuses a cache whose slots would overwrite each other") {
  attune_append_args append{.struct_size = sizeof(append),
                            .batch = args.batch,
                            .new_k = args.q,
                            .new_v = args.q,
                            .new_tokens = args.queries,
                            .kv = args.kv};
  REQUIRE(attune_append(plan, &append) == ATTUNE_OK);
  attune_kv& kv = append.kv;
  for (int64_t* stride : {&kv.k.outer_stride_bytes, &kv.k.head_stride_bytes, &kv.v.token_stride_bytes,
                          &kv.page_ids_stride_bytes}) {
    kv = args.kv;
    *stride = 0;
    CHECK(attune_append(plan, &append) == ATTUNE_INVALID_ARGUMENT);
    CHECK_THAT(attune_last_error(), Contains("has a stride of 0"));
  }
}

TEST_CASE_METHOD(Session, "an append by slot refuses what has no meaning beside slots") {
  const Buffer slots(gpu, sizeof(int64_t));
  const attune_append_args good{.struct_size = sizeof(good),
                                .batch = 1,
                                .new_k = args.q,
                                .new_v = args.q,
                                .new_tokens = {.tokens = 1},
                                .kv = {.k = args.kv.k, .v = args.kv.v, .pages = args.kv.pages},
                                .slots = static_cast<const int64_t*>(slots.pointer())};
  const auto expect = [&](const char* cause, const auto& spoil,
                          attune_status status = ATTUNE_INVALID_ARGUMENT) {
    attune_append_args append = good;
    spoil(append);
    CHECK(attune_append(plan, &append) == status);
    CHECK_THAT(attune_last_error(), Contains(cause));
  };
  expect("must be 1 with slots", [](auto& append) { append.batch = 2; });
  expect("no meaning with slots", [&](auto& append) { append.kv = args.kv; });
  expect("no meaning with slots", [&](auto& append) { append.new_tokens = args.queries; });
  expect("2^31 slots", [](auto& append) { append.kv.pages = INT32_MAX; });
  expect("has a stride of 0", [](auto& append) { append.kv.k.outer_stride_bytes = 0; });

  const auto plan_again = [&](auto& /*append*/) {
    attune_plan_destroy(plan);
    REQUIRE(attune_plan_create(context, &desc, &plan) == ATTUNE_OK);
  };
  desc.options = ATTUNE_OPTION_CHECK_INDICES;
  expect("without ATTUNE_OPTION_CHECK_INDICES", plan_again);

  Kernel released = small_kernel();
  released.entries.erase(Role::kList);
  pack = serialize(Pack{.kernels = {released}, .defaults = {0}});
  context_desc.pack_data = pack.data();
  context_desc.pack_bytes = pack.size();
  attune_context_destroy(context);
  REQUIRE(attune_context_create(&context_desc, &context) == ATTUNE_OK);
  desc.options = 0;
  expect("pack it again", plan_again, ATTUNE_NO_KERNEL);
}

TEST_CASE_METHOD(Session, "a plan refuses a bound that was left out") {
  desc.*GENERATE(&attune_plan_desc::max_batch, &attune_plan_desc::max_seqlen_q,
                 &attune_plan_desc::max_seqlen_kv) = 0;
  attune_plan* made = nullptr;
  CHECK(attune_plan_create(context, &desc, &made) == ATTUNE_INVALID_ARGUMENT);
  CHECK_THAT(attune_last_error(), Contains("must be at least 1"));
}

TEST_CASE_METHOD(Session, "a newer caller's struct works until it sets a field that this version lacks") {
  struct {
    attune_launch_args known;
    int64_t added;
  } newer{args, 0};
  newer.known.struct_size = sizeof(newer);
  CHECK(attune_launch(plan, &newer.known) == ATTUNE_OK);
  newer.added = 1;
  CHECK(attune_launch(plan, &newer.known) == ATTUNE_INVALID_ARGUMENT);
}

TEST_CASE_METHOD(Session, "each failure to make a context or a plan has its own status") {
  attune_plan* other = plan;
  desc.dtype = ATTUNE_DTYPE_FP16;
  CHECK(attune_plan_create(context, &desc, &other) == ATTUNE_NO_KERNEL);
  CHECK_THAT(attune_last_error(), Contains("attune tune --problem dtype=fp16,"));
  CHECK(other == nullptr);
  desc.kv_dtype = ATTUNE_DTYPE_E4M3FN;
  CHECK(attune_plan_create(context, &desc, &other) == ATTUNE_UNSUPPORTED);
  CHECK_THAT(attune_last_error(), Contains("fp8 on gfx942 is e4m3fnuz"));
  desc.heads_kv = 3;
  CHECK(attune_plan_create(context, &desc, &other) == ATTUNE_INVALID_ARGUMENT);

  attune_context* second = nullptr;
  context_desc.device = "sim:mi100";
  CHECK(attune_context_create(&context_desc, &second) == ATTUNE_NO_DEVICE);
  Pack cut = parse_pack(pack);
  Code& code = cut.kernels[0].entries.at(GENERATE(from_range(kForwardRoles))).code;
  code = Code(code.bytes().substr(0, 200));
  pack = serialize(cut);
  context_desc = {sizeof(context_desc), "sim:mi300x", nullptr, pack.data(), pack.size()};
  CHECK(attune_context_create(&context_desc, &second) == ATTUNE_INVALID_PACK);
  const attune_context_desc sized_path{sizeof(sized_path), "sim:mi300x", "a.pack", nullptr, pack.size()};
  CHECK(attune_context_create(&sized_path, &second) == ATTUNE_INVALID_ARGUMENT);
  CHECK(attune_context_create(nullptr, &second) == ATTUNE_INVALID_ARGUMENT);
}

TEST_CASE("a description names its problem, and refuses a field that its flags leave unread") {
  const char* name = nullptr;
  for (int seed = 0; seed < 200; ++seed) {
    Problem problem = random_problem(seed % 2 == 0 ? Arch::kGfx942 : Arch::kGfx950, seed);
    const bool any_page_size = problem.paged() && problem.page_size == kAnyPageSize;
    const std::string expected = to_string(problem);
    if (any_page_size) problem.page_size = 32;
    attune_plan_desc desc = plan_desc(problem, {});
    if (any_page_size) desc.options |= ATTUNE_OPTION_KV_STARTS;
    must(attune_problem_name(&desc, &name));
    REQUIRE(name == expected);
  }
  for (const auto& [field, value] : {std::pair(&attune_plan_desc::window_left, 127),
                                     {&attune_plan_desc::mask, 32},
                                     {&attune_plan_desc::score, 16},
                                     {&attune_plan_desc::options, -1},
                                     {&attune_plan_desc::bias_dtype, ATTUNE_DTYPE_FP16},
                                     {&attune_plan_desc::kv_dtype, ATTUNE_DTYPE_FP16},
                                     {&attune_plan_desc::block_keys, 128},
                                     {&attune_plan_desc::sparse, ATTUNE_SPARSE_TOKENS},
                                     {&attune_plan_desc::sparse, 3},
                                     {&attune_plan_desc::record, 4},
                                     {&attune_plan_desc::second_kv_dtype, ATTUNE_DTYPE_BF16},
                                     {&attune_plan_desc::reserved, 1},
                                     {&attune_plan_desc::page_size, 16}}) {
    attune_plan_desc desc = plan_desc({}, {});
    desc.*field = value;
    CHECK(attune_problem_name(&desc, &name) == ATTUNE_INVALID_ARGUMENT);
  }
  must(attune_device_arch("sim:mi355x", &name));
  CHECK(name == std::string("gfx950"));
}

TEST_CASE_METHOD(Session, "V in K is refused unless V is K, and is right on a kernel that reads V apart") {
  Problem shared = kSmallProblem;
  shared.v_in_k = true;
  Inputs latent(shared, 4, 2, {{2, 70}});
  latent.randomize(5);
  const DeviceBatch placed(gpu, latent, {});
  const ApiPlan fallback(gpu, small_kernel(), desc_for(placed.layout(), 1));
  attune_launch_args own = placed.call();
  own.kv.v = args.kv.v;
  CHECK(attune_launch(fallback.get(), &own) == ATTUNE_INVALID_ARGUMENT);
  own.kv.v = {};
  fallback.launch(own);
  CHECK(compare(latent, placed.read_all()).failure.empty());
}

TEST_CASE("threads plan and launch at once, on contexts that they share, on two devices") {
  constexpr std::array kDevices = {"sim:mi300x", "sim:mi355x"};
  const std::string pack =
      serialize(Pack{.kernels = {small_kernel(), default_kernel(installed_toolchain(), Arch::kGfx950,
                                                                kSmallProblem, "decode")},
                     .defaults = {0, 1}});
  std::array<attune_context*, 2> contexts{};
  for (size_t index = 0; index < 2; ++index) {
    const attune_context_desc desc{sizeof(desc), kDevices[index], nullptr, pack.data(), pack.size()};
    must(attune_context_create(&desc, &contexts[index]));
  }
  const auto work = [&](int thread) -> std::string {
    const Gpu gpu(kDevices[thread % 2]);
    const Stream stream(gpu.device());
    Inputs inputs(kSmallProblem, 4, 2, {{1, 100 + 50 * thread}});
    inputs.randomize(thread);
    const DeviceBatch batch(gpu, inputs, {});
    const attune_plan_desc desc = desc_for(batch.layout(), 1);
    attune_launch_args args = batch.call();
    args.stream = stream.handle();
    for (int round = 0; round < 4; ++round) {
      attune_plan* plan = nullptr;
      if (attune_plan_create(contexts[thread % 2], &desc, &plan) != ATTUNE_OK ||
          attune_launch(plan, &args) != ATTUNE_OK)
        return attune_last_error();
      gpu.synchronize();
      attune_plan_destroy(plan);
    }
    return compare(inputs, batch.read_all()).failure;
  };
  std::array<std::future<std::string>, 6> failures;
  for (int thread = 0; thread < 6; ++thread) failures[thread] = std::async(std::launch::async, work, thread);
  for (auto& failure : failures) CHECK_THAT(failure.get(), Catch::Equals(""));
  for (attune_context* context : contexts) attune_context_destroy(context);
}

TEST_CASE_METHOD(Session, "the caller's current device stays as it was") {
  const Gpu other("sim:mi355x");
  const Device::Scope scope(other.device());
  auto* get_device = other.device().library().find<int(int*)>("hipGetDevice");
  REQUIRE(attune_launch(plan, &args) == ATTUNE_OK);
  int current = -1;
  get_device(&current);
  CHECK(current == 1);
}

TEST_CASE_METHOD(Session, "plans from many threads are recorded as a workload, and launches are not") {
  const ScratchFolder folder;
  setenv("ATTUNE_RECORD", (folder / "live.csv").c_str(), 1);
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (int index = 0; index < 8; ++index) {
    threads.emplace_back([this, index] {
      attune_plan_desc own = desc;
      own.dtype = index < 2 ? ATTUNE_DTYPE_FP16 : ATTUNE_DTYPE_BF16;
      attune_plan* made = nullptr;
      attune_plan_create(context, &own, &made);
      attune_plan_destroy(made);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(attune_launch(plan, &args) == ATTUNE_OK);
  unsetenv("ATTUNE_RECORD");
  Problem missing = kSmallProblem;
  missing.dtype = DataType::kFp16;
  const Shape shape{5, 4, 2, 4, 4096};
  CHECK(read_workload(folder / "live.csv", {}).items() ==
        std::vector<WorkItem>{{kSmallProblem, shape, 6}, {missing, shape, 2}});
}

TEST_CASE_METHOD(Session, "plans are not recorded into a file of another kind") {
  const ScratchFolder folder;
  Database::writer(folder / "team.db");
  for (const auto& path : {folder / "team.db", folder.write("config.json", "{}")}) {
    const std::string before = read_file(path);
    setenv("ATTUNE_RECORD", path.c_str(), 1);
    attune_plan* made = nullptr;
    CHECK(attune_plan_create(context, &desc, &made) == ATTUNE_OK);
    attune_plan_destroy(made);
    unsetenv("ATTUNE_RECORD");
    CHECK(read_file(path) == before);
  }
}

TEST_CASE("the batch that stands for a plan has no more tokens than the plan allows") {
  const auto heaviest = [](int seqlen_q, int tokens) {
    attune_plan_desc desc = plan_desc({}, {256, 8, 2, seqlen_q, 32768});
    desc.max_tokens_q = tokens;
    const Shape shape = Description(desc).heaviest_batch();
    return std::pair(shape.batch, shape.seqlen_q);
  };
  CHECK(heaviest(8192, 0) == std::pair(256, 8192));
  CHECK(heaviest(8192, 8192) == std::pair(1, 8192));
  CHECK(heaviest(2048, 8192) == std::pair(4, 2048));
  CHECK(heaviest(8192, 512) == std::pair(1, 512));
  CHECK(heaviest(4, 512) == std::pair(256, 4));
}

TEST_CASE_METHOD(Session,
                 "a server's bounds are recorded as a workload, though no batch that large can be timed") {
  const ScratchFolder folder;
  desc.max_batch = 256;
  desc.max_seqlen_q = GENERATE(256, 8192);
  desc.max_seqlen_kv = GENERATE(1 << 20, 1 << 30);
  setenv("ATTUNE_RECORD", (folder / "live.csv").c_str(), 1);
  attune_plan* made = nullptr;
  attune_plan_create(context, &desc, &made);
  attune_plan_destroy(made);
  unsetenv("ATTUNE_RECORD");
  const Workload workload = read_workload(folder / "live.csv", {});
  CHECK(workload.items().at(0).shape.seqlen_q == desc.max_seqlen_q);
  CHECK(workload.items().at(0).shape.seqlen_kv >= 1 << 20);
  CHECK_THAT(workload.notes.at(0), Contains("too large to time"));
}

}  // namespace
}  // namespace attune
