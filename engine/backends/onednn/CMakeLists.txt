# A plug-in like anybody else's: it sees only the C header, and links nothing of Lockstep.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(DNNL_INCLUDE_DIR)
  file(STRINGS ${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h version
       REGEX "^#define DNNL_VERSION_M(AJOR|INOR) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version . version)
endif()
if(NOT DNNL_LIBRARY OR NOT version VERSION_GREATER_EQUAL 2.6 OR version VERSION_GREATER_EQUAL 3)
  message(STATUS "The oneDNN plug-in is left out: it needs oneDNN 2.6 or 2.7 (libdnnl-dev)")
  return()
endif()

add_library(lockstep_onednn MODULE)
lockstep_compile(lockstep_onednn onednn COLD FOLDERS .) # the library does the work
set_target_properties(lockstep_onednn PROPERTIES
  PREFIX "" OUTPUT_NAME lockstep-onednn CXX_VISIBILITY_PRESET hidden)
target_include_directories(lockstep_onednn PRIVATE ../../include)
target_include_directories(lockstep_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(lockstep_onednn PRIVATE ${DNNL_LIBRARY})
add_dependencies(lockstep_modules lockstep_onednn)

if(LOCKSTEP_TESTS)
  add_test(NAME check/onednn
           COMMAND lockstep check --suite quick --plugin $<TARGET_FILE:lockstep_onednn>)
  set_tests_properties(check/onednn PROPERTIES LABELS "check;onednn")
endif()
