# Run at every build. Writes OUTPUT, a source file that names the commit, only when that changes.
set(commit unknown)
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=40 --exclude=*
    WORKING_DIRECTORY ${SOURCE_DIR} RESULT_VARIABLE failed OUTPUT_VARIABLE described
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT failed)
    set(commit ${described})
  endif()
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "harness/results/build_info.hpp"

std::string_view lockstep::build_commit() { return "@commit@"; }
std::string_view lockstep::build_version() { return "@VERSION@"; }
]])
