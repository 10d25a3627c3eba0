# The package, whole, in python/scull of the build folder. A wheel takes the built files from there.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "Scull's Python package needs Python's headers: apt-get install python3-dev")
endif()
set(package ${CMAKE_CURRENT_BINARY_DIR}/scull)
set(header ${PROJECT_SOURCE_DIR}/include/scull/scull.h)

Python_add_library(scull_capsules MODULE capsules.c)
target_include_directories(scull_capsules PRIVATE ../include)
set_target_properties(scull_capsules PROPERTIES OUTPUT_NAME _capsules SUFFIX .abi3.so
                                                LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB modules CONFIGURE_DEPENDS scull/*.py*)
add_custom_command(OUTPUT ${package}/_ffi.py DEPENDS declare.py ${header} ${modules} scull scull_cli
  COMMAND ${CMAKE_COMMAND} -E copy ${modules} $<TARGET_FILE:scull_cli> ${package}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:scull> ${package}/libscull.so
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/declare.py ${header} ${package}/_ffi.py)
add_custom_target(scull_python ALL DEPENDS ${package}/_ffi.py)

if(SKBUILD)
  install(TARGETS scull_capsules scull_cli DESTINATION scull)
  install(FILES ${package}/_ffi.py ${package}/libscull.so DESTINATION scull)
endif()
