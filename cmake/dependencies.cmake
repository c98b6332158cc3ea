find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "attune needs xxhash.h: install libxxhash-dev (Debian), xxhash-devel (Fedora) or xxhash (conda-forge)")
endif()
if(NOT ATTUNE_BUILD_TOOLS)
  return()
endif()

# Debian installs each LLVM under a prefix of its own, which CMake does not search.
list(APPEND CMAKE_PREFIX_PATH /usr/lib/llvm-22)
find_package(MLIR REQUIRED CONFIG)
find_package(LLD REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "attune needs LLVM and MLIR 22, and found ${LLVM_PACKAGE_VERSION} in ${LLVM_DIR}")
endif()

add_library(attune_llvm INTERFACE)
target_include_directories(attune_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(attune_llvm INTERFACE LLVM)

find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  # Keeps fmt::format in fmt/core.h, which in Debian's fmt is much quicker to compile than fmt/format.h.
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(CLI11 REQUIRED)
find_package(SQLite3 3.37 REQUIRED) # The first with STRICT tables.
if(NOT TARGET SQLite3::SQLite3)
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3) # Its name in older CMake.
endif()
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

# Prefers the static library, so that the command starts on a GPU node that lacks the package.
function(attune_find_static name header library packages)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES lib${library}.a ${library})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "attune needs ${header} and lib${library}: install ${packages}")
  endif()
  add_library(attune_${name} INTERFACE)
  target_include_directories(attune_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(attune_${name} INTERFACE ${${name}_LIBRARY} ${CMAKE_DL_LIBS})
endfunction()
attune_find_static(libcsv csv.h csv "libcsv-dev (Debian) or libcsv-devel (Fedora), or see docs/install.md")
attune_find_static(icu unicode/ucnv.h icuuc "libicu-dev (Debian), libicu-devel (Fedora) or icu (conda-forge)")
target_link_options(attune_icu INTERFACE LINKER:--gc-sections) # The converters are a small part of ICU.
