# attune_add_kernel_library(<name> DB <file> [ARCH <arch>] [TRUST_CODE] [STRICT])
# attune_add_kernel_library(<name> PACK <file>)
#
# Adds a static library that holds a pack, which attune/kernels.h gives, and that links the runtime. With DB the
# build runs `attune pack`, and again whenever the database or the command changes. STRICT makes a stale winner
# fail the build, where otherwise it is carried over.
function(attune_add_kernel_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TRUST_CODE;STRICT" "DB;PACK;ARCH" "")
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR (arg_DB AND arg_PACK) OR NOT (arg_DB OR arg_PACK)
     OR (arg_PACK AND (arg_ARCH OR arg_TRUST_CODE OR arg_STRICT)))
    message(FATAL_ERROR
      "usage: attune_add_kernel_library(NAME DB FILE [ARCH ARCH] [TRUST_CODE] [STRICT]), or (NAME PACK FILE)")
  endif()
  get_filename_component(input "${arg_DB}${arg_PACK}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.attune")
  set(parts "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_library")

  set(pack "${input}")
  if(arg_DB)
    if(TARGET attune::command)
      set(command attune::command)
    else()
      find_program(ATTUNE_COMMAND attune)
      if(NOT ATTUNE_COMMAND)
        message(FATAL_ERROR "attune_add_kernel_library(${name} DB ...) needs the attune command. "
                            "Put it on PATH, set ATTUNE_COMMAND or ATTUNE_BUILD_TOOLS, or give a PACK.")
      endif()
      set(command "${ATTUNE_COMMAND}")
    endif()
    set(options "")
    if(arg_ARCH)
      list(APPEND options --arch ${arg_ARCH})
    endif()
    if(arg_TRUST_CODE)
      list(APPEND options --trust-code)
    endif()
    if(arg_STRICT)
      list(APPEND options --strict)
    endif()
    set(pack "${folder}/kernels.pack")
    add_custom_command(OUTPUT "${pack}"
      COMMAND "${command}" pack --db "${input}" -o "${pack}" ${options}
      DEPENDS "${input}" "${command}"
      COMMENT "Packing the winners of ${arg_DB}"
      VERBATIM)
  endif()

  # The source is both C and C++, since a project may have enabled only one of them.
  if(CMAKE_C_COMPILER_LOADED)
    set(source "${folder}/kernels.c")
  else()
    set(source "${folder}/kernels.cpp")
  endif()
  configure_file("${parts}/kernels.c" "${source}" COPYONLY)
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${pack}")
  add_library(${name} STATIC "${source}")
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${name} PRIVATE "ATTUNE_PACK_FILE=\"${pack}\"")
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${parts}>")
  target_link_libraries(${name} PUBLIC attune::attune_static)
  target_link_options(${name} INTERFACE "LINKER:--exclude-libs,$<TARGET_FILE_NAME:${name}>")
endfunction()
