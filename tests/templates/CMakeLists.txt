attune_test(templates
  SOURCES code_test.cpp layout_test.cpp legality_test.cpp ranges_test.cpp
  USES attune_compiler)
