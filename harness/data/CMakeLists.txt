lockstep_library(TEPID USES tensors)
target_link_libraries(lockstep_data PRIVATE ${UNISTRING_LIBRARY})
