lockstep_library(TEPID USES check)

# The wrong kernels see only the C header, and nothing links them: selftest loads them as a plug-in.
lockstep_sources(planted planted)
add_library(lockstep_faults MODULE ${planted})
set_target_properties(lockstep_faults PROPERTIES
  PREFIX "" OUTPUT_NAME lockstep-faults CXX_VISIBILITY_PRESET hidden)
target_include_directories(lockstep_faults PRIVATE ${PROJECT_SOURCE_DIR}/engine/include)
# A sanitizer would stop at the first planted fault, before the suite could report it.
target_compile_options(lockstep_faults PRIVATE -O2 -fno-sanitize=all)
add_dependencies(lockstep_modules lockstep_faults)

if(LOCKSTEP_TESTS)
  add_test(NAME selftest COMMAND lockstep selftest --networks 2)
  set_tests_properties(selftest PROPERTIES LABELS selftest COST 1000) # the longest starts first
endif()
