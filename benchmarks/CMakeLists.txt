add_subdirectory(simulator)
add_subdirectory(tuning)
