file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "(replay|mutator)\\.c")
add_library(fuzz_targets OBJECT ${sources})
target_link_libraries(fuzz_targets PUBLIC test_support PkgConfig::FORMATS)

add_executable(fuzz_replay replay.c)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)

# It needs clang, and a build with -fsanitize=fuzzer-no-link: see scripts/fuzz.sh.
add_executable(fuzzer EXCLUDE_FROM_ALL mutator.c $<TARGET_OBJECTS:fuzz_targets>)
target_link_libraries(fuzzer PRIVATE test_support PkgConfig::FORMATS -fsanitize=fuzzer)
if(CMAKE_C_FLAGS MATCHES fuzzer)
  # The CPU's inner loops keep AddressSanitizer alone. With all three, clang takes minutes for each.
  foreach(isa scalar avx2 avx512 neon)
    if(TARGET scull_${isa})
      target_compile_options(scull_${isa} PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
    endif()
  endforeach()
endif()
