# Read by ctest. Lists a test for each op on each backend, labelled with both. Those of an absent
# backend show as skipped, unless the environment's LOCKSTEP_REQUIRE names it.
execute_process(COMMAND ${lockstep} check --list --suite huge
                OUTPUT_VARIABLE ids ERROR_VARIABLE problem RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Cannot list the checks; has the project been built? ${problem}")
endif()
string(REGEX REPLACE "/[^\n]*\n" ";" ops "${ids}")
string(REGEX REPLACE ";$" "" ops "${ops}")
list(REMOVE_DUPLICATES ops)

foreach(backend ref cpu opencl cuda)
  set(require "")
  if(backend MATCHES "ref|cpu" OR "$ENV{LOCKSTEP_REQUIRE}" MATCHES ${backend})
    set(require --require ${backend})
  endif()
  foreach(op ${ops})
    add_test(check/${op}/${backend} ${lockstep} check --suite full --op ${op} --backend ${backend}
             ${require})
    set_tests_properties(check/${op}/${backend} PROPERTIES
                         LABELS "check;${backend};${op}" SKIP_RETURN_CODE 3)
  endforeach()
endforeach()

# An op without any case is in no list above, so one run covers everything.
add_test(check/coverage ${lockstep} check --backend ref)
set_tests_properties(check/coverage PROPERTIES LABELS "check;ref")

foreach(script oclgrind hdf5_tools gpu_bundle)
  add_test(${script} bash ${source_dir}/harness/tests/${script}_test.sh ${source_dir} ${binary_dir})
  set_tests_properties(${script} PROPERTIES LABELS tools SKIP_RETURN_CODE 77)
endforeach()
