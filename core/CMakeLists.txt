attune_component(attune_core
  SOURCES backward_geometry.cpp digest.cpp file.cpp interruption.cpp kernel.cpp launch_geometry.cpp
    measurement.cpp pack.cpp pack_container.cpp problem.cpp scratch_limit.cpp shape.cpp timing_note.cpp
    work_list.cpp
    expression/builder.cpp expression/constants.cpp expression/expression.cpp expression/folding.cpp
    expression/key_bounds.cpp expression/parser.cpp expression/printer.cpp expression/tokens.cpp
    expression/words.cpp)
target_include_directories(attune_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
