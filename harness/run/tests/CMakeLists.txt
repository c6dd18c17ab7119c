# These run the real program on real processes.
find_package(OpenBLAS REQUIRED)
find_package(Threads REQUIRED)

lockstep_tests(process_tests . process lockstep_doctor lockstep_engine nlohmann_json::nlohmann_json)
target_compile_definitions(process_tests PRIVATE LOCKSTEP_PROGRAM="$<TARGET_FILE:lockstep>"
  LOCKSTEP_FIXTURES="${CMAKE_CURRENT_BINARY_DIR}" LOCKSTEP_OPENBLAS="${OpenBLAS_LIBRARY}")

# Their faults are meant, so a sanitizer must not step in.
set(CMAKE_C_FLAGS "${CMAKE_C_FLAGS} -g")
set(CMAKE_C_FLAGS_RELEASE "")
set(CMAKE_C_FLAGS_SANITIZE "")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
link_libraries(Threads::Threads ${CMAKE_DL_LIBS} m)

add_executable(patient patient.c)
foreach(plugin troubled talkative card)
  add_library(${plugin} MODULE ${plugin}_plugin.c)
  target_include_directories(${plugin} PRIVATE ${PROJECT_SOURCE_DIR}/engine/include)
endforeach()
add_library(nvidia-ml SHARED mock_nvml.c)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1)
add_library(racyblas SHARED racy_blas.c)
add_library(flushing SHARED flushing.c)
target_compile_options(flushing PRIVATE -O2)
target_link_options(flushing PRIVATE -s)
foreach(part mkl_rt mkl_intel_lp64 mkl_intel_ilp64 flexiblas)
  add_library(${part} SHARED racy_blas.c)
  add_dependencies(process_tests ${part})
endforeach()
# Stand-ins that have only the name of NVIDIA's libraries.
add_library(mock_cudart SHARED empty.c)
set_target_properties(mock_cudart PROPERTIES OUTPUT_NAME cudart SOVERSION 13)
add_library(mock_cuda SHARED empty.c)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
add_dependencies(process_tests lockstep patient troubled talkative card nvidia-ml racyblas flushing
                 mock_cudart mock_cuda)
