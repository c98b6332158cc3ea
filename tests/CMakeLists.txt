find_package(Catch2 2 REQUIRED)
include(Catch)

attune_component(attune_test_main SOURCES main.cpp USES Catch2::Catch2)
target_compile_options(attune_test_main PRIVATE -O0)

# attune_test(<name> SOURCES <file>... USES <target>... [NEEDS <target>...])
#
# Builds bin/test-<name>, each of whose cases is a CTest test. NEEDS are targets that it runs or loads.
function(attune_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;NEEDS")
  add_executable(test-${name} ${arg_SOURCES} ${PROJECT_SOURCE_DIR}/tests/built_in_constants.cpp)
  attune_compile_options(test-${name})
  attune_precompile(test-${name} catch2/catch.hpp)
  target_compile_options(test-${name} PRIVATE -O0)
  target_compile_definitions(test-${name} PRIVATE
    ATTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" ATTUNE_BINARY_DIR="${PROJECT_BINARY_DIR}")
  target_link_libraries(test-${name} PRIVATE attune_test_main ${arg_USES})
  if(arg_NEEDS)
    add_dependencies(test-${name} ${arg_NEEDS})
  endif()
  catch_discover_tests(test-${name} TEST_PREFIX "${name}: "
    PROPERTIES ENVIRONMENT ATTUNE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endfunction()

include(CheckCXXSourceCompiles)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
block()
  set(CMAKE_REQUIRED_LINK_OPTIONS ${sanitizers})
  check_cxx_source_compiles([[extern "C" int LLVMFuzzerTestOneInput(const char*, long) { return 0; }]] ATTUNE_HAS_LIBFUZZER)
endblock()

# attune_fuzzer(<name> <test> SOURCE <file> FUZZES <file>... USES <target>... FLAGS <libFuzzer's flag>...)
#
# Builds bin/fuzz-<name>, and runs it briefly as a test. FUZZES, from the checkout's root, are compiled again with the
# sanitizers; the libraries supply the rest.
function(attune_fuzzer name test)
  if(NOT ATTUNE_HAS_LIBFUZZER)
    message(STATUS "The ${name} fuzzer is left out: it needs Clang and its run-time libraries (libclang-rt-22-dev)")
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 2 arg "" SOURCE "FUZZES;USES;FLAGS")
  list(TRANSFORM arg_FUZZES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz-${name} ${arg_SOURCE} ${arg_FUZZES})
  attune_compile_options(fuzz-${name})
  target_compile_options(fuzz-${name} PRIVATE -O0 ${sanitizers})
  target_link_options(fuzz-${name} PRIVATE ${sanitizers})
  target_link_libraries(fuzz-${name} PRIVATE ${arg_USES})
  target_include_directories(fuzz-${name} PRIVATE $<TARGET_PROPERTY:attune_test_main,INTERFACE_INCLUDE_DIRECTORIES>)
  add_test(NAME ${test} COMMAND fuzz-${name} ${CMAKE_CURRENT_BINARY_DIR}/corpus -seed=1 ${arg_FLAGS})
endfunction()

foreach(folder core runtime generator templates kernels db simulator tuner released cli install)
  add_subdirectory(${folder})
endforeach()
