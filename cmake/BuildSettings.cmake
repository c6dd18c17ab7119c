set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  find_program(LOCKSTEP_CCACHE ccache)
  if(LOCKSTEP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # With paths relative to the checkout, the worktrees of gate and bisect share one cache.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
        CCACHE_SLOPPINESS=include_file_mtime,include_file_ctime
        ${LOCKSTEP_CCACHE})
  endif()
endif()

# No contraction: the reference must round alike on machines with and without fused multiply-add.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
# Nothing reads errno or the exception flags after arithmetic. Keeping them stops vectorisation.
add_compile_options(-fno-math-errno -fno-trapping-math)

# Sets VARIABLE to the C++ sources in the given folders, so that a new op is only new files.
function(lockstep_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# How much a release optimises. Only code that touches every element repays the compiler's time.
set(LOCKSTEP_HOT "")
set(LOCKSTEP_WARM $<$<CONFIG:Release>:-O2>)
set(LOCKSTEP_TEPID $<$<CONFIG:Release>:-O1>)
set(LOCKSTEP_COLD $<$<CONFIG:Release>:-Og>)
set(LOCKSTEP_TEST -O0) # most of the time would go to assertion macros

# lockstep_compile(TARGET NAME HOT|WARM|TEPID|COLD|TEST [FOLDERS folder...] [FILES file...]
#                  [EXCEPT file...])
# Adds the sources to TARGET as one translation unit. Apart, each would parse and instantiate the
# same templates again. So their file-local names must differ.
function(lockstep_compile target name level)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "FOLDERS;FILES;EXCEPT")
  if(arg_FOLDERS)
    lockstep_sources(found ${arg_FOLDERS})
  endif()
  foreach(file ${found} ${arg_FILES})
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND merged ${file})
  endforeach()
  foreach(file ${arg_EXCEPT})
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(REMOVE_ITEM merged ${file})
  endforeach()

  set(options ${LOCKSTEP_${level}})
  if(LOCKSTEP_UNITY)
    # CMake's own unity files hold absolute paths, which would keep worktrees from sharing ccache.
    foreach(file ${merged})
      cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(APPEND includes "#include \"${file}\"\n")
    endforeach()
    set(merged ${CMAKE_CURRENT_BINARY_DIR}/unity/${name}.cpp)
    file(CONFIGURE OUTPUT ${merged} CONTENT "${includes}")
    # A name may shadow one of another file. ci/lint sees each file alone, and reports the rest.
    list(APPEND options -iquote${PROJECT_SOURCE_DIR} -Wno-shadow
                        $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    # GCC would spend a tenth of its time on collecting garbage that there is room for.
    list(APPEND options $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=786432>)
  endif()
  target_sources(${target} PRIVATE ${merged})
  set_source_files_properties(${merged} TARGET_DIRECTORY ${target}
                              PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

# Stops unless the sources in FOLDER include only their own headers and those of the folders BELOW.
function(lockstep_require_layers folder)
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${folder}/*.?pp)
  list(FILTER sources EXCLUDE REGEX "^${folder}/(.*/)?(tests|fuzz)/")
  list(JOIN ARGN "|" below)
  foreach(source ${sources})
    file(STRINGS ${PROJECT_SOURCE_DIR}/${source} lines REGEX "^#include \"(bisect|engine|harness)/")
    list(FILTER lines EXCLUDE REGEX "\"(${folder}|${below})/")
    if(lines)
      message(SEND_ERROR "${source} has ${lines}, which does not lie below ${folder}")
    endif()
  endforeach()
endfunction()

# A GoogleTest program made of the sources in FOLDER, each test listed in ctest under LABEL.
function(lockstep_tests target folder label)
  add_executable(${target})
  lockstep_compile(${target} ${target} TEST FOLDERS ${folder})
  target_link_libraries(${target} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES LABELS ${label})
endfunction()
