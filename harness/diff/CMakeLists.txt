find_package(HDF5 REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

set(per_element stored_type.cpp tensor_reader.cpp window.cpp sums.cpp faint_slices.cpp
                value_kinds.cpp judge.cpp formats.cpp)
lockstep_compile(lockstep_harness diff_elements HOT FILES ${per_element})
lockstep_compile(lockstep_harness diff TEPID FOLDERS . EXCEPT ${per_element})
target_link_libraries(lockstep_harness
  PRIVATE HDF5::HDF5 PkgConfig::libzip nlohmann_json::nlohmann_json ${UNISTRING_LIBRARY})

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(fuzz)
endif()
