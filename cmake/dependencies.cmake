# Finds what the file formats need. All that is missing is named at once, by Debian's packages.
set(modules jansson zlib libzip libxxhash libutf8proc libprotobuf-c libpcre2-8>=10.40 libjpeg spng libexif
            libwebp libwebpdemux libtiff-4>=4.5 expat)
set(packages libjansson-dev zlib1g-dev libzip-dev libxxhash-dev libutf8proc-dev libprotobuf-c-dev
             libpcre2-dev libjpeg-dev libspng-dev libexif-dev libwebp-dev libwebp-dev libtiff-dev libexpat1-dev)
set(missing "")
find_package(PkgConfig QUIET)
find_library(CSV_LIBRARY csv) # libcsv has no pkg-config file
find_program(PROTOC_C protoc-c NO_CMAKE_FIND_ROOT_PATH)
foreach(module package IN ZIP_LISTS modules packages)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${package} QUIET ${module})
  endif()
endforeach()
if(PKG_CONFIG_FOUND) # for its headers alone: the library is loaded when a download begins
  pkg_check_modules(libcurl4-openssl-dev QUIET libcurl>=7.62)
endif()
set(pkg-config_FOUND ${PKG_CONFIG_FOUND})
set(libcsv-dev_FOUND ${CSV_LIBRARY})
set(protobuf-c-compiler_FOUND ${PROTOC_C})
list(REMOVE_DUPLICATES packages)
foreach(package pkg-config protobuf-c-compiler libcsv-dev libcurl4-openssl-dev ${packages})
  if(NOT ${package}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(missing)
  message(FATAL_ERROR "Scull needs these packages, or your system's counterparts:\n"
                      "  apt-get install${missing}\n"
                      "With -DSCULL_MINIMAL=ON it needs none, and has no file formats or command.")
endif()
pkg_check_modules(FORMATS REQUIRED IMPORTED_TARGET ${modules})
