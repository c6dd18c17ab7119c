# What a user's tests link. The header needs GoogleTest, but the code behind it does not.
target_sources(lockstep_harness PRIVATE oracle.cpp)
set_property(SOURCE oracle.cpp TARGET_DIRECTORY lockstep_harness
             PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/include)

add_library(lockstep_matcher INTERFACE)
add_library(Lockstep::Matcher ALIAS lockstep_matcher)
target_include_directories(lockstep_matcher INTERFACE include)
target_compile_features(lockstep_matcher INTERFACE cxx_std_20)
target_link_libraries(lockstep_matcher INTERFACE $<LINK_ONLY:lockstep_harness>)
