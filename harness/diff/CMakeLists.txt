find_package(HDF5 REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

lockstep_sources(sources .)
target_sources(lockstep_harness PRIVATE ${sources})
target_link_libraries(lockstep_harness
  PRIVATE HDF5::HDF5 PkgConfig::libzip nlohmann_json::nlohmann_json ${UNISTRING_LIBRARY})

# Only the files that touch every element are worth optimising.
list(FILTER sources EXCLUDE REGEX
     "/(stored_type|tensor_reader|window|sums|faint_slices|value_kinds|judge|formats)\\.cpp$")
set_source_files_properties(${sources} TARGET_DIRECTORY lockstep_harness
                            PROPERTIES COMPILE_OPTIONS ${LOCKSTEP_TEPID})

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(fuzz)
endif()
