# Finds OpenBLAS, preferring the OpenMP build where a system has several: the pthread build starts
# threads that we never use. Sets OpenBLAS_INCLUDE_DIR and OpenBLAS_LIBRARY.
find_path(OpenBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-openmp openblas)
find_library(OpenBLAS_LIBRARY NAMES openblaso openblas PATH_SUFFIXES openblas-openmp)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OpenBLAS REQUIRED_VARS OpenBLAS_LIBRARY OpenBLAS_INCLUDE_DIR)
