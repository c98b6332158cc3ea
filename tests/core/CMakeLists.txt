attune_test(core SOURCES backward_geometry_test.cpp child_test.cpp file_test.cpp launch_geometry_test.cpp
            pack_test.cpp records_test.cpp work_list_test.cpp USES attune_core attune_process)
