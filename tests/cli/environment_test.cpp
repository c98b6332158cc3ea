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
