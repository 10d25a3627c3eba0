find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENCL IMPORTED_TARGET OpenCL clblast)
endif()
if(NOT OPENCL_FOUND)
  message(NOTICE "The OpenCL device is left out: it needs OpenCL and CLBlast "
                 "(on Debian, ocl-icd-opencl-dev and libclblast-dev)")
  return()
endif()

# A plug-in links to nothing of Scull's, so it has its own copy of the base.
file(GLOB sources CONFIGURE_DEPENDS *.c ../generate/*.c ../../base/*.c ../../base/posix/*.c)
add_library(scull_opencl MODULE ${sources})
target_include_directories(scull_opencl PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(scull_opencl PRIVATE PkgConfig::OPENCL Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(scull_opencl PROPERTIES PREFIX "" OUTPUT_NAME scull-device-opencl
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/scull-plugins)
