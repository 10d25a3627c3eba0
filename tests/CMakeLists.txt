add_library(test_support STATIC support/bf16_cases.c support/cases.c support/digests.c
            support/networks.c support/quantized_digests.c support/random_graph.c support/snapshot.c)
if(SCULL_MINIMAL) # its library lacks the case table
  file(GLOB check_sources CONFIGURE_DEPENDS ../src/check/*.c)
  target_sources(test_support PRIVATE ${check_sources})
endif()
target_include_directories(test_support PUBLIC . ../src)
target_link_libraries(test_support PUBLIC scull_internals m)

add_executable(print_digests print_digests.c)
target_link_libraries(print_digests PRIVATE test_support)
foreach(name unet lstm gan) # each fails unless it has learnt its task
  add_executable(example_${name} ../examples/${name}.c)
  target_link_libraries(example_${name} PRIVATE scull m)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
if(WIN32 AND NOT SCULL_MINIMAL)
  add_compile_options("SHELL:-include \"${CMAKE_CURRENT_SOURCE_DIR}/windows/posix_for_tests.h\"")
  link_libraries(pthread)
elseif(CMAKE_CROSSCOMPILING)
  return()
endif()

# The AVX-512 path through SIMDe, for an AVX2 CPU. These objects take the place of the library's.
if(TARGET scull_avx512 AND NOT WIN32)
  add_executable(print_digests_simde EXCLUDE_FROM_ALL print_digests.c ../src/devices/cpu/cpu.c
                 ${isa_sources})
  target_compile_definitions(print_digests_simde PRIVATE SC_EMULATE_AVX512 SC_ISA=avx512 SC_ISA_IS_avx512)
  target_compile_options(print_digests_simde PRIVATE ${avx2} -O1 -Wno-psabi)
  target_link_libraries(print_digests_simde PRIVATE test_support)
  set_target_properties(print_digests_simde PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_library(test_fixture STATIC support/fixture.c support/lazy_device.c support/tensors.c)
target_link_libraries(test_fixture PUBLIC test_support PkgConfig::CMOCKA)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
if(SCULL_MINIMAL)
  list(FILTER tests EXCLUDE REGEX "test_chat|test_jinja|test_files|test_float_traps|test_imported|test_jobs|test_json|test_onnx|test_tokenizer")
endif()
if(WIN32) # which has no device that generates source
  list(FILTER tests EXCLUDE REGEX "test_generate")
endif()
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_fixture)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
set_tests_properties(test_cases test_same_bits PROPERTIES COST 100) # the longest start first

# Scull finds the simulated NCCL among the program's symbols. CTest does not run the test on GPUs.
file(GLOB replica_tests CONFIGURE_DEPENDS replicas/*.c)
add_executable(test_replicas ${replica_tests} support/simulated_card.c)
target_link_libraries(test_replicas PRIVATE test_fixture)
add_test(NAME test_replicas COMMAND test_replicas)
set_target_properties(test_replicas PROPERTIES ENABLE_EXPORTS ON)
add_executable(gpu_replicas EXCLUDE_FROM_ALL ${replica_tests})
target_compile_definitions(gpu_replicas PRIVATE ON_GPU)
target_link_libraries(gpu_replicas PRIVATE test_fixture)

add_library(lazy MODULE support/lazy_device.c) # for the command's tests
target_link_libraries(lazy PRIVATE test_support)
set_target_properties(lazy PROPERTIES PREFIX scull-device-)

# Linked with the shared library, as a user's program would be.
add_executable(example_train ../examples/train.c)
target_link_libraries(example_train PRIVATE scull)
add_test(NAME example_train COMMAND example_train)
set_tests_properties(example_train PROPERTIES PASS_REGULAR_EXPRESSION "step 1000: loss 0\\.0")
add_executable(example_kernels ../examples/kernels.c)
target_link_libraries(example_kernels PRIVATE scull m)
add_test(NAME example_kernels COMMAND example_kernels)
if(NOT SCULL_MINIMAL)
  add_executable(example_personalise ../examples/personalise.c)
  target_link_libraries(example_personalise PRIVATE scull m)
  add_test(NAME example_personalise COMMAND sh -c
           "rm -rf general personal && ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:example_personalise>")
endif()
if(WIN32)
  target_link_libraries(test_math PRIVATE quadmath)
  target_link_options(test_replicas PRIVATE -Wl,--export-all-symbols)
  return()
endif()
if(NOT SCULL_MINIMAL)
  add_executable(example_embedding ../examples/embedding.c)
  target_link_libraries(example_embedding PRIVATE scull)
  add_executable(chat_driver finetune/chat_driver.c)
  target_link_libraries(chat_driver PRIVATE test_support PkgConfig::FORMATS)
  add_subdirectory(fuzz)
  add_executable(hf_driver hf/driver.c)
  target_link_libraries(hf_driver PRIVATE test_support PkgConfig::FORMATS)
  add_library(tokenizer_probe MODULE support/tokenizer_probe.c) # for tests/finetune
  target_link_libraries(tokenizer_probe PRIVATE test_support)
endif()
foreach(mpi openmpi mpich)
  if(TARGET PkgConfig::${mpi})
    add_executable(example_${mpi} ../examples/mpi.c)
    target_link_libraries(example_${mpi} PRIVATE scull PkgConfig::${mpi})
    add_executable(host_${mpi} mpi/host.c) # the module finds its stand-ins for MPI's calls
    target_link_libraries(host_${mpi} PRIVATE scull PkgConfig::${mpi} Threads::Threads)
    set_target_properties(host_${mpi} PROPERTIES ENABLE_EXPORTS ON)
  endif()
endforeach()

if(TARGET scull_opencl) # scripts/test runs it, with the plug-in on the path
  add_executable(test_opencl_kernels opencl/test_kernels.c)
  target_link_libraries(test_opencl_kernels PRIVATE test_fixture)
endif()

# The command's tests build it as a user would. Here it gets our warnings.
add_library(example_plugin OBJECT ../examples/plugin/device.c ../examples/plugin/kernels.c)
target_include_directories(example_plugin PRIVATE ../include)
add_subdirectory(cuda)
if(NOT SCULL_MINIMAL)
  add_subdirectory(faults)
endif()
