// doctor --thorough, and sim calibrate.
#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <pwd.h>
#include <unistd.h>

#include "db/database.h"
#include "db/winners.h"
#include "shell.h"
#include "tuner/doctor/report_file.h"

namespace attune {
namespace {

using Catch::Contains;
using Json = nlohmann::json;

// The device hip:0 is a simulated MI300X with a flaw: see flawed_hip.c.
struct FlawedGpu : Shell {
  FlawedGpu() { must("attune pack --arch gfx942 --problem head_dim=32,head_dim_v=32 -o t.pack"); }

  Json examine(const std::string& flaw, int status, const std::string& flags = "") {
    const Result result = run(fmt::format(
        "FLAW='{}' ATTUNE_HIP_LIBRARY='{}' attune doctor --thorough --pack t.pack -o report.json -j 1 {}",
        flaw, ATTUNE_FLAWED_HIP, flags));
    CAPTURE(result.output, result.errors);
    REQUIRE(result.status == status);
    printed = result.output;
    return Json::parse(read_file(*this / "report.json"));
  }

  std::string printed;
};

Json verdict_on(const Json& report, const std::string& kind) {
  for (const Json& kernel : report.at("kernels")) {
    if (kernel.at("schedule").get<std::string>().starts_with("template=" + kind)) return kernel;
  }
  throw Error("the report has no " + kind + " kernel");
}

TEST_CASE_METHOD(FlawedGpu, "a thorough examination passes a sound GPU, and says what it checked") {
  const Json report = examine("none", 0, "--json");
  CHECK(report.at("finished") == true);
  CHECK(Json::parse(printed).at("findings") == report.at("findings"));
  CHECK_THAT(printed,
             Contains("4 of 4 kernels passed") && Contains("4 of 4 kernels give the simulator's bits"));
  CHECK_THAT(report.at("kernels").dump(),
             Contains(R"(["edges","random batches","ragged steps","repeats","merge",)"
                      R"("append","index check","simulator's bits"])"));
}

TEST_CASE_METHOD(FlawedGpu,
                 "the report names the kernel that a flaw strikes, and the others are still checked") {
  const auto [flaw, state, check] = GENERATE(table<std::string, std::string, std::string>({
      {"FE01FE00 7E004000 7E004200", "wrong", "edges"},  // v_exp_f32 becomes v_log_f32.
      {"FFFFFFFF BF810000 BF920002", "fault", "edges"},  // s_endpgm becomes s_trap.
      // The LSE's ln 2 is off in its 16th bit, which is well within the bound on its error.
      {"FFFFFFFF 3F317218 3F317318", "unlike", "simulator's bits"},
  }));
  CAPTURE(flaw);
  const Json report = examine("attune_decode " + flaw, 1);
  const Json decode = verdict_on(report, "decode");
  CHECK(decode.at("state") == state);
  CHECK_THAT(decode.at("detail"), Catch::StartsWith(check + ": "));
  CHECK(verdict_on(report, "prefill").at("state") == "ok");
  CHECK_THAT(printed, Contains(state + ": " + decode.at("problem").get<std::string>() + " template=decode"));
}

TEST_CASE_METHOD(FlawedGpu, "a result that changes from launch to launch is called flaky") {
  CHECK(verdict_on(examine("flaky", 1, "--only template=decode"), "decode").at("state") == "flaky");
}

TEST_CASE_METHOD(FlawedGpu, "each kernel that hangs is named") {
  // s_endpgm becomes a branch to itself.
  const Json report = examine("attune_ FFFFFFFF BF810000 BF82FFFF", 1, "--timeout 0.2");
  for (const char* kind : {"decode", "prefill"}) CHECK(verdict_on(report, kind).at("state") == "hang");
}

TEST_CASE_METHOD(FlawedGpu, "an examination that is killed leaves the results that it had") {
  must("FLAW='attune_prefill FFFFFFFF BF810000 BF82FFFF' ATTUNE_HIP_LIBRARY='" ATTUNE_FLAWED_HIP R"(' \
      attune doctor --thorough --pack t.pack -o report.json -j 2 &
    until grep -qs '"state":"ok","problem"' report.json; do kill -0 $! || exit; sleep 0.02; done
    kill -KILL $!)");
  const Json report = Json::parse(read_file(*this / "report.json"));
  CHECK(report.at("finished") == false);
  CHECK(verdict_on(report, "decode").at("state") == "ok");
  CHECK(report.at("findings").at(0).at("state") != "ok");
}

TEST_CASE_METHOD(Shell, "a thorough examination refuses bad arguments before it starts") {
  const std::string doctor = "attune doctor --thorough --device sim:mi300x ";
  refuses(doctor, "needs -o FILE");
  refuses(doctor + "-o missing/report.json", "cannot write missing/report.json");
  refuses(doctor + "-o shapes.csv --pack shapes.csv", "is an input");
  refuses(doctor + "sim:mi355x -o report.json", "one device at a time");
  refuses(doctor + "-o report.json --only no-such-feature", "no kernel for gfx942");
  refuses(doctor + "-o report.json -j 0", "--jobs must be at least 1");
  refuses("attune doctor -o report.json", "need --thorough");
  refuses("ATTUNE_HIP_LIBRARY=./no.so ATTUNE_CUDA_LIBRARY=./no.so attune doctor --thorough -o r",
          "found no GPU");
}

TEST_CASE("a message loses its paths and names, and keeps its facts") {
  CHECK(without_personal("cannot run /home/Jane Doe/bin/ptxas: No such file") ==
        "cannot run <path>: No such file");
  CHECK(without_personal("ptxas failed on 'jane/x.ptx', line 3") == "ptxas failed on <path>");
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  CHECK(without_personal(fmt::format("{}@{} is busy", getpwuid(getuid())->pw_name, host.data())) ==
        "<name>@<name> is busy");
  const std::string finding = "heads 4/2, 3x70: s_trap (templates/forward/decode.cpp:12) in wave 0";
  CHECK(without_personal(finding) == finding);
}

// A simulator with other constants stands for a GPU. To be quick, only small decodes are fitted and
// predicted. tests/calibration/recover.py does the whole.
TEST_CASE_METHOD(Shell, "a calibration recovers another simulator's times, is seen, and can be undone") {
  const Json shown = Json::parse(must("ATTUNE_CALIBRATION_DIR=gpu attune sim calibrate --show --json"));
  Json altered;
  for (const Json& row : shown.at("constants")) {
    if (row.at("device") == "sim:mi300x")
      altered[row.at("constant").get<std::string>()] = row.at("built_in").get<double>() * 1.25;
  }
  must("mkdir gpu");
  write(shown.at("constants").at(0).at("file"), altered.dump());
  const std::string on_gpu = "ATTUNE_CALIBRATION_DIR=gpu ";
  const std::string at_home = "unset ATTUNE_CALIBRATION_DIR XDG_CONFIG_HOME; HOME=$PWD ";
  CHECK_THAT(
      must(on_gpu +
           "attune doctor --thorough --device sim:mi300x -o report.json "
           "--only 'dtype=bf16,head_dim=128,head_dim_v=128,kv=paged,page_size=16,causal=1 template=decode'"),
      Contains("7 of 7 calls were estimated, and none measured"));
  CHECK_THAT(read_file(*this / "report.json"), !Contains("measured_us") && !Contains(path().string()));

  write("shapes.csv",
        "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim\n2,8,2,1,100,128\n3,4,1,1,600,128\n");
  const std::string tune = kTune + "--budget 0 -j 1 --db ";
  const auto winners = [&](const char* database) {
    return find_winners(Database::reader(*this / database).decisive_rows()).winners;
  };
  const auto worst_error = [&] {
    double worst = 0;
    for (size_t shape = 0; shape < 2; ++shape) {
      const double ratio =
          winners("t.db").at(shape).row.median_us / winners("gpu.db").at(shape).row.median_us;
      worst = std::max(worst, std::abs(ratio - 1));
    }
    return worst;
  };
  must(on_gpu + tune + "gpu.db; " + at_home + tune + "t.db");
  const double built_in_error = worst_error();
  CHECK(built_in_error > 0.05);

  DoctorReport report = read_report_times(*this / "report.json");
  report.times.resize(3);
  write("report.json", serialize(report));
  // As an editor on Windows would save it.
  must(R"((printf '\357\273\277'; sed 's/$/\r/' report.json) > sent.json; )" + at_home +
       "attune sim calibrate sent.json");
  CHECK_THAT(must(at_home + tune + "t.db 2>&1"),
             Contains("use a calibration") && Contains("shapes_tuned: 2"));
  CHECK(worst_error() < 0.03);
  CHECK(winners("t.db").at(0).row.run.source == Source::kEstimated);
  CHECK_THAT(must(at_home + tune + "t.db"), Contains("already_tuned: 2"));

  CHECK_THAT(must(at_home + "attune sim calibrate --reset"), Contains(".config/attune/mi300x"));
  CHECK_THAT(must(at_home + tune + "t.db 2>&1"), !Contains("calibration") && Contains("shapes_tuned: 2"));
  CHECK(worst_error() == built_in_error);
}

TEST_CASE_METHOD(Shell, "calibrate refuses a report that it cannot use, and stores nothing") {
  must("mkdir stored");
  const std::string calibrate = "ATTUNE_CALIBRATION_DIR=stored attune sim calibrate ";
  const auto refuses_text = [&](const std::string& text, const std::string& cause) {
    write("report.json", text);
    refuses(calibrate + "report.json", cause);
  };
  const Run mi300x{.arch = "gfx942", .compute_units = 304, .source = Source::kMeasured};
  const CallTime time{"decode, one small workgroup",    "", "",  "another",
                      to_string(Shape{1, 8, 1, 1, 64}), 1,  7.25};
  const std::string sound = serialize(DoctorReport{.device = mi300x, .times = {time}});
  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(sound).replace(sound.find(from), from.size(), to);
  };
  refuses_text(serialize(DoctorReport{.device = {.arch = "sm_90a", .model = "H100"}}), "only AMD chips");
  refuses_text(serialize(DoctorReport{.device = {.arch = "gfx942", .compute_units = 228}}),
               "228 compute units");
  refuses_text(serialize(DoctorReport{.device = mi300x}), "no steady times");
  refuses_text(sound.substr(0, sound.size() / 2), "is damaged");
  refuses_text(changed("7.25", "1.25"), "do not match their checksum");
  refuses_text(changed("\"format_version\": 1", "\"format_version\": 2"), "has format version 2");
  refuses_text("{}", "is not a report");
  refuses_text(std::string(100000, '['), "is not a report");
  refuses(calibrate + "report.json --reset", "give one of");

  write("report.json", sound);
  CHECK_THAT(must(calibrate + "report.json 2>&1; test $? = 2"), Contains("an attune with other kernels"));
  refuses("ATTUNE_CALIBRATION_DIR=shapes.csv attune sim calibrate report.json", "cannot make shapes.csv");
  CHECK(std::filesystem::is_empty(*this / "stored"));

  write(Json::parse(must(calibrate + "--show --json")).at("constants").at(0).at("file"), "{\"no such\": 1}");
  refuses("ATTUNE_CALIBRATION_DIR=stored " + kTune + "--db t.db",
          "`attune sim calibrate --reset` removes it");
  must(calibrate + "--reset; " + calibrate + "--show");
}

}  // namespace
}  // namespace attune
