# Another project that uses Lockstep: an installed one, or with LOCKSTEP_URL a git repository.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES C CXX)

if(LOCKSTEP_URL)
  include(FetchContent)
  FetchContent_Declare(Lockstep GIT_REPOSITORY ${LOCKSTEP_URL} GIT_TAG ${LOCKSTEP_TAG}
                       ${FETCH_OPTIONS})
  FetchContent_MakeAvailable(Lockstep)
else()
  find_package(Lockstep 0.1 REQUIRED)
endif()
enable_testing()

add_library(softmax MODULE ../plugins/softmax.c)
target_link_libraries(softmax PRIVATE Lockstep::Plugin m)
lockstep_add_plugin_test(NAME softmax PLUGIN softmax OPTIONS --op softmax)

add_executable(write_dump write_dump.c)
lockstep_add_diff_test(NAME squares EXPECTED squares.npy ACTUAL squares.npy
                       COMMAND write_dump squares.npy)
# The target kept_squares_accept writes this golden anew.
lockstep_add_diff_test(NAME kept_squares GOLDEN squares.h5 ACTUAL kept.npy
                       COMMAND write_dump kept.npy)

add_executable(rings ../rings.cpp)
target_link_libraries(rings PRIVATE Lockstep::Lockstep)
add_test(NAME rings COMMAND rings)

add_executable(relu_test relu_test.cpp)
target_link_libraries(relu_test PRIVATE Lockstep::Matcher)
add_test(NAME relu COMMAND relu_test)

add_test(NAME cases COMMAND Lockstep::Program check --op relu --require cpu --backend cpu)
