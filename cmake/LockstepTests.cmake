# Functions that put Lockstep's checks in another project's ctest. Only exit code 0 passes, so a
# test that could check nothing fails.
include_guard(GLOBAL)

function(_lockstep_require_arguments function)
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${function} does not take '${arg_UNPARSED_ARGUMENTS}'")
  endif()
  foreach(keyword ${ARGN})
    if(NOT DEFINED arg_${keyword})
      message(FATAL_ERROR "${function} needs ${keyword}")
    endif()
  endforeach()
endfunction()

function(_lockstep_file_of variable target_or_file)
  if(TARGET "${target_or_file}")
    set(${variable} "$<TARGET_FILE:${target_or_file}>" PARENT_SCOPE)
  else()
    set(${variable} "${target_or_file}" PARENT_SCOPE)
  endif()
endfunction()

# lockstep_add_plugin_test(NAME name PLUGIN target-or-file [OPTIONS flags of `lockstep check`...])
function(lockstep_add_plugin_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;PLUGIN" "OPTIONS")
  _lockstep_require_arguments(lockstep_add_plugin_test NAME PLUGIN)
  _lockstep_file_of(plugin "${arg_PLUGIN}")
  add_test(NAME "${arg_NAME}"
           COMMAND $<TARGET_FILE:Lockstep::Program> check --plugin "${plugin}" ${arg_OPTIONS})
  set_tests_properties("${arg_NAME}" PROPERTIES LABELS lockstep)
endfunction()

# The dump is written by its test, which knows a stale one.
function(_lockstep_add_accept_target name golden dump)
  string(MAKE_C_IDENTIFIER "${name}_accept" target)
  string(REGEX REPLACE "[][\\.*+?^$()|]" "\\\\\\0" pattern "${name}")
  add_custom_target(${target}
    COMMAND "${CMAKE_CTEST_COMMAND}" -C "$<CONFIG>" -R "^${pattern}/dump$" --output-on-failure
            --no-tests=error
    COMMAND $<TARGET_FILE:Lockstep::Program> diff --accept "${golden}" "${dump}" ${ARGN}
    VERBATIM)
endfunction()

# lockstep_add_diff_test(NAME name EXPECTED dump ACTUAL dump [COMMAND what writes ACTUAL...]
#                        [OPTIONS flags of `lockstep diff`...])
# lockstep_add_diff_test(NAME name GOLDEN file ACTUAL dump COMMAND ... [OPTIONS ...])
# A relative EXPECTED or GOLDEN is in the source folder, and a relative ACTUAL in the build folder.
# With GOLDEN, the target NAME_accept runs the command and accepts its dump.
function(lockstep_add_diff_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;EXPECTED;GOLDEN;ACTUAL" "COMMAND;OPTIONS")
  if(DEFINED arg_GOLDEN AND DEFINED arg_EXPECTED)
    message(FATAL_ERROR "lockstep_add_diff_test takes GOLDEN or EXPECTED, but not both")
  elseif(DEFINED arg_GOLDEN)
    _lockstep_require_arguments(lockstep_add_diff_test COMMAND)
    set(arg_EXPECTED "${arg_GOLDEN}")
  endif()
  _lockstep_require_arguments(lockstep_add_diff_test NAME EXPECTED ACTUAL)
  get_filename_component(expected "${arg_EXPECTED}" ABSOLUTE)
  add_test(NAME "${arg_NAME}" COMMAND $<TARGET_FILE:Lockstep::Program> diff
                                      "${expected}" "${arg_ACTUAL}" ${arg_OPTIONS})
  set_tests_properties("${arg_NAME}" PROPERTIES LABELS lockstep)
  if(NOT DEFINED arg_COMMAND)
    return()
  endif()

  # An earlier run's files must not pass for this one's. File times move in ticks, hence the sleep.
  set(write_anew [[
dump=$1 && shift && stamp=$(mktemp -p .) && trap 'rm -f "$stamp"' EXIT && sleep 0.02 && "$@" || exit
if ! find -L "$dump" -type f -newer "$stamp" | grep -q .
then echo "the command did not write $dump" >&2 && exit 1
fi
old=$(find -L "$dump" -type f ! -newer "$stamp" | head -n 1) && test -z "$old" && exit
echo "the command did not write $old, which may be of an earlier run" >&2 && exit 1]])
  if(DEFINED arg_GOLDEN)
    _lockstep_add_accept_target("${arg_NAME}" "${expected}" "${arg_ACTUAL}" ${arg_OPTIONS})
  endif()
  list(POP_FRONT arg_COMMAND writer)
  _lockstep_file_of(program "${writer}")
  add_test(NAME "${arg_NAME}/dump"
           COMMAND sh -c "${write_anew}" sh "${arg_ACTUAL}" "${program}" ${arg_COMMAND})
  set_tests_properties("${arg_NAME}/dump" PROPERTIES LABELS lockstep FIXTURES_SETUP "${arg_NAME}")
  set_tests_properties("${arg_NAME}" PROPERTIES FIXTURES_REQUIRED "${arg_NAME}")
  if(DEFINED arg_GOLDEN AND TARGET "${writer}")
    string(MAKE_C_IDENTIFIER "${arg_NAME}_accept" target)
    add_dependencies(${target} "${writer}")
  endif()
endfunction()
