# It compiles nothing, and installs what the checkout's build/ holds.
cmake_minimum_required(VERSION 3.25)
project(attune_compiler_wheel LANGUAGES NONE)
install(SCRIPT ${PROJECT_SOURCE_DIR}/../../build/cmake_install.cmake)
