attune_test(generator
  SOURCES builder_test.cpp compile_cache_test.cpp
  USES attune_generator attune_measure
  NEEDS attune_sim)
