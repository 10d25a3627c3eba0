add_library(test_support STATIC support/cases.c support/digests.c
            support/networks.c support/random_graph.c support/snapshot.c)
if(SCULL_MINIMAL) # its library lacks the case table
  file(GLOB check_sources CONFIGURE_DEPENDS ../src/check/*.c)
  target_sources(test_support PRIVATE ${check_sources})
endif()
target_include_directories(test_support PUBLIC . ../src)
target_link_libraries(test_support PUBLIC scull_static m)

add_executable(print_digests print_digests.c)
target_link_libraries(print_digests PRIVATE test_support)
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_library(test_fixture STATIC support/fixture.c support/tensors.c)
target_link_libraries(test_fixture PUBLIC test_support PkgConfig::CMOCKA)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
if(SCULL_MINIMAL)
  list(FILTER tests EXCLUDE REGEX test_jobs)
endif()
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_fixture)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Linked with the shared library, as a user's program would be.
add_executable(example_train ../examples/train.c)
target_link_libraries(example_train PRIVATE scull)
add_test(NAME example_train COMMAND example_train)
set_tests_properties(example_train PROPERTIES PASS_REGULAR_EXPRESSION "step 1000: loss 0\\.0")
add_executable(example_kernels ../examples/kernels.c)
target_link_libraries(example_kernels PRIVATE scull m)
add_test(NAME example_kernels COMMAND example_kernels)
