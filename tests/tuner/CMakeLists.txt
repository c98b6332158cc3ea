attune_test(tuner SOURCES packing_test.cpp workload_test.cpp USES attune_tuner NEEDS attune_sim attune_toolchain)
