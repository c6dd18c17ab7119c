# The host code is plain C++. nvcc only turns the shared device program into a fat binary.
find_package(CUDAToolkit 12.8 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_ROOT}/include)
  # pip's packages have only the versioned names.
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
               HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDNN_ROOT}/lib)
endif()
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "The cuda backend is left out: it needs CUDA 12.8 or later, cuBLAS and cuDNN 9")
  return()
endif()

include(CudaArchitectures)
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -x cu ${LOCKSTEP_DEVICE_PROGRAM} --Werror all-warnings)

# The cuBLAS and cuDNN kernels, apart from the device, so that the tests can run them without one.
set(device_sources cuda.cpp staging.cpp trace.cpp)
add_library(lockstep_cuda_vendor OBJECT)
lockstep_compile(lockstep_cuda_vendor vendor COLD FOLDERS . EXCEPT ${device_sources})
set_target_properties(lockstep_cuda_vendor PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(lockstep_cuda_vendor SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR})
target_link_libraries(lockstep_cuda_vendor
  PUBLIC lockstep_engine CUDA::cublas CUDA::cudart_static ${CUDNN_LIBRARY})

add_library(lockstep_cuda_device OBJECT)
lockstep_compile(lockstep_cuda_device device TEPID FILES ${device_sources})
set_target_properties(lockstep_cuda_device PROPERTIES POSITION_INDEPENDENT_CODE ON)
# NVIDIA's own installer keeps CUPTI apart.
target_include_directories(lockstep_cuda_device SYSTEM PRIVATE
                           ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include)
target_link_libraries(lockstep_cuda_device PRIVATE lockstep_cuda_vendor)

# The other arguments are nvcc's flags for the architectures.
function(add_cuda_code target)
  target_link_libraries(${target} PRIVATE lockstep_cuda_device lockstep_cuda_vendor)
  foreach(storage f32 f16 bf16)
    set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${target}_${storage}.fatbin)
    add_custom_command(OUTPUT ${fatbin}
                       COMMAND ${nvcc} -DSTORAGE_${storage} --fatbin ${ARGN} -o ${fatbin}
                       DEPENDS lockstep_device_program ${LOCKSTEP_DEVICE_PROGRAM})
    lockstep_embed(${target} device_program_${storage} ${fatbin})
  endforeach()
endfunction()

lockstep_backend_module(cuda)
add_cuda_code(lockstep_cuda ${LOCKSTEP_GENCODE_HERE})

# The module for other machines. Only installing and packing build it.
add_library(lockstep_cuda_portable MODULE EXCLUDE_FROM_ALL)
set_target_properties(lockstep_cuda_portable PROPERTIES PREFIX "" OUTPUT_NAME lockstep-cuda
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/portable)
add_cuda_code(lockstep_cuda_portable ${LOCKSTEP_GENCODE_ANYWHERE})

if(LOCKSTEP_TESTS)
  set(ptx ${CMAKE_CURRENT_BINARY_DIR}/device_program.ptx)
  add_custom_command(OUTPUT ${ptx} COMMAND ${nvcc} -DSTORAGE_f32 --ptx -arch=compute_75 -o ${ptx}
                     DEPENDS lockstep_device_program ${LOCKSTEP_DEVICE_PROGRAM})
  lockstep_tests(cuda_tests tests cuda-host lockstep_cuda_vendor lockstep_cases ${OpenBLAS_LIBRARY})
  target_include_directories(cuda_tests SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIR})
  target_compile_definitions(cuda_tests PRIVATE LOCKSTEP_DOCS="${PROJECT_SOURCE_DIR}/docs")
  lockstep_embed(cuda_tests device_program_ptx ${ptx})
endif()
