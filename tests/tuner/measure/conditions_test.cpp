#include "tuner/measure/conditions.h"

#include <catch2/catch.hpp>

#include "core/file.h"
#include "tests/scratch_folder.h"

namespace attune {
namespace {

TEST_CASE("an AMD GPU's clocks and partition mode are read from its driver's files, and stored") {
  const ScratchFolder folder;
  CHECK(read_amd_conditions(folder.path()) == Conditions{});
  write_file(folder / "pp_dpm_sclk", "S: 130Mhz\n0: 500Mhz\n1: 1740Mhz *\n2: 2100Mhz\n");
  write_file(folder / "pp_dpm_mclk", "0: 900Mhz\n3: 1300Mhz *\n");
  write_file(folder / "current_compute_partition", "CPX\n");
  write_file(folder / "current_memory_partition", "NPS4\n");
  const TimingNote note{read_amd_conditions(folder.path()), 0.5, 4000000000, 12.5, Search::kFinished};
  CHECK(static_cast<Conditions>(note) == Conditions{1740, 1300, "CPX/NPS4"});
  CHECK(timing_note({.status = Status::kVerified, .detail = to_string(note)}) == note);
}

TEST_CASE("a detail that is no timing note says nothing") {
  const std::string detail =
      GENERATE("a remark", "search=finished,future=1", "search=finished,seconds=nan", "over_baseline=-1");
  CHECK(timing_note({.status = Status::kVerified, .detail = detail}) == TimingNote{});
}

}  // namespace
}  // namespace attune
