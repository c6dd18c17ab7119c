# What a user's tests link. The header needs GoogleTest, but the code behind it does not. It is
# installed as one archive, and so holds the objects of compare.
lockstep_library(WARM USES compare)
target_sources(lockstep_matcher PRIVATE $<TARGET_OBJECTS:lockstep_compare>)
target_include_directories(lockstep_matcher PRIVATE include)
set_target_properties(lockstep_matcher PROPERTIES OUTPUT_NAME lockstep_harness)

add_library(lockstep_public_matcher INTERFACE)
add_library(Lockstep::Matcher ALIAS lockstep_public_matcher)
target_include_directories(lockstep_public_matcher INTERFACE include)
target_compile_features(lockstep_public_matcher INTERFACE cxx_std_20)
target_link_libraries(lockstep_public_matcher INTERFACE $<LINK_ONLY:lockstep_matcher>)
