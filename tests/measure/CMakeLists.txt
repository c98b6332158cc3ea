attune_test(measure
  SOURCES reference_test.cpp search_test.cpp supervisor_test.cpp
  USES attune_tuner
  NEEDS attune_sim attune_toolchain)
