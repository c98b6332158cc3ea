// A machine that lacks something, or that pauses the command.
#include <fmt/format.h>

#include "db/database.h"
#include "shell.h"

namespace attune {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Shell, "a driver that does not load or start is named, with its own error") {
  write("driver.c", R"(
    int hipGetDeviceCount(int* count) { return 35; }
    const char* hipGetErrorString(int status) { return "the kernel module is too old"; }
    int cuInit(unsigned flags) { return 803; }
    int cuGetErrorString(int status, const char** text) { *text = "the versions do not match"; return 0; })");
  must("'" ATTUNE_CXX "' -x c -shared -fPIC driver.c -o driver.so");
  const std::string tune = " attune tune --workload shapes.csv --db t.db --device ";
  for (const std::string number : {"0", "all"}) {
    refuses(fmt::format("ATTUNE_HIP_LIBRARY=./driver.so{}hip:{}", tune, number),
            "35, the kernel module is too old, in ./driver.so");
    refuses(fmt::format("ATTUNE_CUDA_LIBRARY=./driver.so{}cuda:{}", tune, number),
            "803, the versions do not match");
  }
  refuses("ATTUNE_HIP_LIBRARY=libm.so.6" + tune + "hip:0", "it lacks hipGetDeviceCount");
  refuses("ATTUNE_HIP_LIBRARY=./missing.so" + tune + "hip:0", "ATTUNE_HIP_LIBRARY names it");

  must("mkdir lib; for name in .6 .7 ''; do echo broken > lib/libamdhip64.so$name; done");
  const std::string errors = run("LD_LIBRARY_PATH=lib ROCM_PATH=." + tune + "hip:0").errors;
  for (const char* part :
       {"libamdhip64.so.7: ", "libamdhip64.so.6: ", "./lib/libamdhip64.so: ", "Set ATTUNE_HIP_LIBRARY"})
    CHECK_THAT(errors, Contains(part));
}

TEST_CASE_METHOD(Shell, "the command and the worker find a HIP that pip installed") {
  const std::string packages =
      GENERATE("env/lib/python3.12/site-packages", "env/lib/python3.10/dist-packages");
  const std::string hip = GENERATE("_rocm_sdk_core/lib/libamdhip64.so.7", "torch/lib/libamdhip64.so");
  CAPTURE(packages, hip);
  // The simulator stands in for that HIP. The system's copies, which would come first, do not load.
  must(fmt::format(R"(
    mkdir -p system env/bin $(dirname {0}/{1}) {0}/attune_compiler/bin
    for name in .6 .7; do echo broken > system/libamdhip64.so$name; done
    ln -s '{2}/lib/libattune_sim.so' {0}/{1}
    cp '{2}/bin/attune-worker' {0}/attune_compiler/bin
    attune tune --workload shapes.csv --budget 0 --arch gfx942 --emit-job t.job)",
                   packages, hip, ATTUNE_BINARY_DIR));
  const std::string no_system = "LD_LIBRARY_PATH=system ROCM_PATH=. HOME=$PWD ";
  const std::string tune = "attune tune --workload shapes.csv --budget 0 --db t.db --device hip:0";
  const std::string programs = no_system + "PATH='" ATTUNE_BINARY_DIR "/bin'";
  refuses(programs + " " + tune, "Set ATTUNE_HIP_LIBRARY");
  must(programs + ":$PWD/env/bin " + tune);
  // A wheel's program needs no PATH.
  must(programs + " " + packages +
       "/attune_compiler/bin/attune-worker --job t.job --device hip:0 --results r.tsv");
  must("mv env .local; " + programs + " attune-worker --job t.job --device hip:0 --results user.tsv");
}

TEST_CASE_METHOD(Shell, "a variable that names something unusable is named in the message") {
  const std::string kernels = " --problem head_dim=32,head_dim_v=32 -o out";
  const std::string pack = " attune pack --arch gfx942" + kernels;
  CHECK_THAT(run("TMPDIR=missing" + pack).errors, Contains("TMPDIR") && Contains("No such file"));
  CHECK_THAT(run("CXX=missing attune library --arch gfx942" + kernels).errors,
             Contains("CXX") && Contains("missing: No such file"));
  CHECK_THAT(run("ATTUNE_PTXAS=./missing attune pack --arch sm_90a" + kernels).errors,
             Contains("ATTUNE_PTXAS") && Contains("missing: No such file"));
  refuses("ATTUNE_SIM_DEVICES=mi355x " + kTune + "--db t.db", "ATTUNE_SIM_DEVICES is 'mi355x'");
  const Result uncached = run("ATTUNE_CACHE_DIR=shapes.csv" + pack);
  CHECK(uncached.status == 0);
  CHECK_THAT(uncached.errors, Contains("ATTUNE_CACHE_DIR") && Contains("Not a directory"));
}

TEST_CASE_METHOD(Shell, "CMake refuses a SQLite that has no STRICT tables") {
  write("sqlite3.h", "#define SQLITE_VERSION \"3.36.0\"\n");
  const Result result = run("cmake -S '" ATTUNE_SOURCE_DIR "' -B old -G '" ATTUNE_GENERATOR
                            "' -DCMAKE_CXX_COMPILER='" ATTUNE_CXX "' -DSQLite3_INCLUDE_DIR=$PWD");
  CHECK(result.status != 0);
  CHECK_THAT(result.errors, Contains("3.36.0") && Contains("3.37"));
}

TEST_CASE_METHOD(Shell, "pauses that are longer than the timeout condemn no kernel, and repeat none") {
  must("attune tune --workload shapes.csv --budget 0 --arch gfx942 --emit-job t.job");
  // First the whole group stops, as with Ctrl-Z, and then only the measuring processes.
  const Result result = run(R"(
    setsid attune-worker --job t.job --device sim:mi300x --results r.tsv --timeout 3 --budget 100 &
    until [ -s r.tsv ]; do sleep 0.01; done
    for whom in "-g $!" "-g $!" "-P $!"; do
      sleep 0.05; pkill -STOP $whom || exit; sleep 3.3; pkill -CONT $whom
    done
    wait $!)");
  CAPTURE(result.errors);
  CHECK(result.status == 0);
  CHECK_THAT(result.errors, !Contains("no answer"));
  CHECK_THAT(result.output, Contains("shapes tuned: 2") && Contains("kernels that failed: 0"));
}

}  // namespace
}  // namespace attune
