cmake_minimum_required(VERSION 3.18)
project(scull VERSION 0.1.0 LANGUAGES C DESCRIPTION "A small, fast trainer of neural networks")
include(GNUInstallDirs)

string(COMPARE EQUAL ${CMAKE_SOURCE_DIR} ${PROJECT_SOURCE_DIR} is_top)
string(COMPARE NOTEQUAL ${CMAKE_SOURCE_DIR} ${PROJECT_SOURCE_DIR} is_part)
option(SCULL_MINIMAL "Build the library alone, with no file formats: it needs only libc" ${is_part})
option(SCULL_MPI "Build a module for Open MPI and for MPICH, where pkg-config finds them" ${is_top})
option(SCULL_INSTALL "Add the rules that install Scull" ${is_top})
option(SCULL_PYTHON "Build the Python package" OFF)
option(SCULL_OPENCL "Build the OpenCL plug-in, where OpenCL and CLBlast are found" ON)
option(SCULL_TESTS "Build the tests" OFF)
option(SCULL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND is_top)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release) # for this folder alone
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
# Equal bits on every CPU need contraction off. The other two flags change no value, and let loops vectorize.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math
                    -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    $<$<BOOL:${SCULL_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
set(folders base devices devices/ref devices/cpu devices/generate devices/cuda comm graph graph/ops
            passes runtime plan nn step step/optim direct model)
set(libraries ${CMAKE_THREAD_LIBS_INIT} m ${CMAKE_DL_LIBS})
if(NOT SCULL_MINIMAL)
  include(cmake/dependencies.cmake)
  list(APPEND folders check formats text text/* data onnx onnx/* weights config arch sources sources/*
                      tasks tasks/metrics run bench jobs)
  list(PREPEND libraries ${FORMATS_LDFLAGS} csv)
endif()
list(TRANSFORM folders REPLACE "(.+)" "src/\\1/*.c")
file(GLOB sources CONFIGURE_DEPENDS ${folders})
if(SCULL_MINIMAL) # it downloads nothing
  list(FILTER sources EXCLUDE REGEX "src/base/(http|sha|cache_files)\\.c$")
endif()

add_library(scull_objects OBJECT ${sources})
# These have no hot loop, and -O3 would only make them larger.
set(cold ${sources})
list(FILTER cold INCLUDE REGEX
     "/src/(devices/(generate|cuda)|check|text/jinja|onnx/(ops|revise|write)|config|sources(/[a-z]+)?|jobs)/[^/]+$")
set_property(SOURCE ${cold} PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
if(NOT SCULL_MINIMAL)
  set(schema ${PROJECT_BINARY_DIR}/schema)
  file(MAKE_DIRECTORY ${schema})
  foreach(proto src/onnx/onnx.proto src/formats/events.proto)
    get_filename_component(name ${proto} NAME_WE)
    get_filename_component(folder ${PROJECT_SOURCE_DIR}/${proto} DIRECTORY)
    add_custom_command(OUTPUT ${schema}/${name}.pb-c.c ${schema}/${name}.pb-c.h DEPENDS ${proto}
                       COMMAND ${PROTOC_C} --c_out=${schema} -I${folder} ${name}.proto)
    target_sources(scull_objects PRIVATE ${schema}/${name}.pb-c.c ${schema}/${name}.pb-c.h)
  endforeach()
  target_include_directories(scull_objects SYSTEM PRIVATE ${schema} ${libcurl4-openssl-dev_INCLUDE_DIRS})
  target_link_libraries(scull_objects PRIVATE PkgConfig::FORMATS)
endif()
target_include_directories(scull_objects PRIVATE include src)
set_property(SOURCE src/runtime/plugins.c PROPERTY COMPILE_DEFINITIONS
             SC_PLUGIN_FOLDER="${CMAKE_INSTALL_FULL_LIBDIR}/scull-plugins")
set(objects $<TARGET_OBJECTS:scull_objects>)

# The CPU's inner loops are compiled once for each instruction set.
file(GLOB isa_sources CONFIGURE_DEPENDS src/devices/cpu/isa/*.c)
macro(add_isa name)
  add_library(scull_${name} OBJECT ${isa_sources})
  target_include_directories(scull_${name} PRIVATE include src)
  target_compile_definitions(scull_${name} PRIVATE SC_ISA=${name} SC_ISA_IS_${name})
  target_compile_options(scull_${name} PRIVATE ${ARGN})
  list(APPEND objects $<TARGET_OBJECTS:scull_${name}>)
endmacro()
add_isa(scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  add_isa(avx2 ${avx2})
  add_isa(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_isa(neon)
endif()

# The static library is one object, in which all but the public names are local.
add_custom_command(OUTPUT scull.o DEPENDS ${objects} COMMAND_EXPAND_LISTS
                   COMMAND ${CMAKE_LINKER} -r ${objects} -o scull.o
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden scull.o)
add_library(scull SHARED ${objects})
add_library(scull_static STATIC scull.o)
add_library(scull_internals STATIC ${objects}) # for the tests
add_library(scull::scull ALIAS scull)
add_library(scull::static ALIAS scull_static)
add_dependencies(scull_static scull_internals) # which builds the objects
set_target_properties(scull PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(scull_static PROPERTIES OUTPUT_NAME scull EXPORT_NAME static LINKER_LANGUAGE C)
foreach(library scull scull_static scull_internals)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${libraries})
endforeach()

add_subdirectory(src/comm/mpi)
if(NOT SCULL_MINIMAL)
  add_subdirectory(cli)
endif()
if(SCULL_OPENCL AND NOT SCULL_MINIMAL AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(src/devices/opencl)
endif()
if(SCULL_PYTHON)
  add_subdirectory(python)
endif()
if(SCULL_INSTALL)
  include(cmake/install.cmake)
endif()
if(SCULL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
