# Two folders for LD_LIBRARY_PATH. In `simulated`, all four of NVIDIA's libraries are the simulation.
# In `cardless`, NVRTC and cuDNN are the real ones, and nothing runs.
set(here ${CMAKE_CURRENT_BINARY_DIR})
file(MAKE_DIRECTORY ${here}/simulated ${here}/cardless ${here}/kernels)

file(GLOB sources CONFIGURE_DEPENDS simulation/*.c)
add_library(simulated_cuda MODULE ${sources})
target_compile_definitions(simulated_cuda PRIVATE KERNEL_FOLDER="${here}/kernels"
                           KERNEL_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/simulation/kernel.h")
foreach(link simulated/libcuda.so.1 simulated/libnvrtc.so.13 simulated/libcublasLt.so.13
        simulated/libcudnn.so.9 cardless/libcuda.so.1 cardless/libcublasLt.so.13
        cardless/libcublasLt.so.12)
  file(CREATE_LINK ../libsimulated_cuda.so ${here}/${link} SYMBOLIC)
endforeach()
target_link_libraries(simulated_cuda PRIVATE test_support ${CMAKE_DL_LIBS})

add_library(cardless_cudnn MODULE cardless_cudnn.c)
target_compile_definitions(cardless_cudnn PRIVATE CUDNN_CARD="${CMAKE_CURRENT_SOURCE_DIR}/sm90.json")
target_link_libraries(cardless_cudnn PRIVATE test_support ${CMAKE_DL_LIBS})
file(CREATE_LINK ../libcardless_cudnn.so ${here}/cardless/libcudnn.so.9 SYMBOLIC)

# The tests in this folder start these.
add_executable(test_cuda_device test_device.c)
target_link_libraries(test_cuda_device PRIVATE test_fixture ${CMAKE_DL_LIBS})
add_executable(test_cuda_kernels ../opencl/test_kernels.c)
target_compile_definitions(test_cuda_kernels PRIVATE DEVICE="cuda")
target_link_libraries(test_cuda_kernels PRIVATE test_fixture)

# The example calls the driver itself, so it needs the toolkit.
find_path(CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include)
find_library(CUDA_DRIVER cuda PATHS /usr/local/cuda/lib64/stubs)
if(CUDA_HEADERS AND CUDA_DRIVER)
  add_executable(example_kernels_cuda ../../examples/kernels.c)
  target_compile_definitions(example_kernels_cuda PRIVATE WITH_CUDA)
  target_include_directories(example_kernels_cuda SYSTEM PRIVATE ${CUDA_HEADERS})
  target_link_libraries(example_kernels_cuda PRIVATE scull_internals ${CUDA_DRIVER} m)
  set_target_properties(example_kernels_cuda PROPERTIES SKIP_BUILD_RPATH ON) # the stub runs nothing
endif()
