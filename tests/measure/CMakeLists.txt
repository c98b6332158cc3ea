attune_test(measure SOURCES reference_test.cpp USES attune_measure)
