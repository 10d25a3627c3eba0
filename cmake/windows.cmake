# What all of Scull's code needs on Windows.
if(CMAKE_C_COMPILER_FRONTEND_VARIANT STREQUAL MSVC OR CMAKE_C_COMPILER_ID STREQUAL MSVC)
  message(FATAL_ERROR "Scull needs GCC's options: use MinGW-w64, or clang and not clang-cl")
endif()
set(extras ${PROJECT_SOURCE_DIR}/src/base/windows/include)
include_directories(BEFORE ${extras})
add_compile_definitions(_CRT_RAND_S _CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS _USE_MATH_DEFINES)
add_compile_options("SHELL:-include \"${extras}/posix_extras.h\"")
if(MINGW)
  add_link_options(-Wl,--stack,8388608) # as on Linux
endif()
if(CMAKE_C_COMPILER_ID STREQUAL GNU) # which spills vectors to a stack that it cannot align
  add_compile_options(-Wa,-muse-unaligned-vector-move)
  if(NOT CMAKE_BUILD_TYPE MATCHES "Rel") # without optimization, GCC 12 crashes on them
    set(least_for_vectors -O1 -Wno-maybe-uninitialized)
  endif()
endif()
