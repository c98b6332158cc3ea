attune_test(templates
  SOURCES code_test.cpp hot_loop_test.cpp layout_test.cpp legality_test.cpp ranges_test.cpp
  USES attune_compiler attune_measure nlohmann_json::nlohmann_json
  NEEDS attune_sim)
