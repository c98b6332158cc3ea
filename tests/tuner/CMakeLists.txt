attune_test(tuner
  SOURCES measure/conditions_test.cpp measure/least_cost_test.cpp measure/supervisor_test.cpp
          packaging/packing_test.cpp
          search/search_test.cpp
          verify/function_reference_test.cpp verify/gradient_reference_test.cpp verify/lists_test.cpp
          verify/placement_test.cpp verify/reference_test.cpp
          workload/config_file_test.cpp workload/model_test.cpp workload/sparse_test.cpp workload/training_test.cpp
          workload/workload_test.cpp
  USES attune_tuner
  NEEDS attune_sim attune_toolchain)
