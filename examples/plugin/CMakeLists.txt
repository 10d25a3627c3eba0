# Builds against an installed Scull: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.18)
project(scull_example_plugin LANGUAGES C)

find_path(SCULL_HEADERS scull/device.h REQUIRED)
add_library(example MODULE device.c kernels.c)
target_include_directories(example PRIVATE ${SCULL_HEADERS})
target_link_libraries(example PRIVATE m)
set_target_properties(example PROPERTIES PREFIX scull-device- C_STANDARD 11
                                         C_VISIBILITY_PRESET hidden)
