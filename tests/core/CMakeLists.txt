attune_test(core SOURCES file_test.cpp launch_geometry_test.cpp pack_test.cpp records_test.cpp USES attune_core)
