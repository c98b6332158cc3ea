attune_test(core SOURCES backward_geometry_test.cpp child_test.cpp expression_test.cpp file_test.cpp folding_test.cpp
            launch_geometry_test.cpp pack_test.cpp records_test.cpp work_list_test.cpp
            USES attune_core attune_process Threads::Threads)

set(parts builder constants expression folding key_bounds parser printer tokens words)
list(TRANSFORM parts REPLACE .+ core/expression/\\0.cpp)
attune_fuzzer(expression "core: the parser of functions survives fuzzing"
  SOURCE expression_fuzzer.cpp
  FUZZES ${parts} core/problem.cpp
  USES attune_core
  FLAGS -runs=3000 -max_len=256)
