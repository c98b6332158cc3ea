add_executable(attune command.cpp database_commands.cpp doctor_commands.cpp kernel_commands.cpp main.cpp
                      packing_commands.cpp problem_flags.cpp sim_command.cpp table.cpp tuning_commands.cpp
                      winner_table.cpp)
attune_compile_options(attune)
attune_precompile(attune fmt/format.h)
attune_export_headers(attune)
target_link_libraries(attune PRIVATE attune_sim_header attune_tuner CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
# It loads or copies these at run time. Linking the first two would slow the start of every command.
add_dependencies(attune attune_toolchain attune_sim attune_static)
