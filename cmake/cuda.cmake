# The CUDA back end. It needs only the toolkit's cuda.h, since it loads the driver at run time. With nvcc too, it
# carries a kernel that decodes.
set(TENSORKEG_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for when cuda.h is found")

set(has_cuda FALSE)
if(TENSORKEG_CUDA)
  find_path(TENSORKEG_CUDA_INCLUDE_DIR cuda.h
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include)
  if(TENSORKEG_CUDA_INCLUDE_DIR)
    set(has_cuda TRUE)
  elseif(NOT TENSORKEG_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "TENSORKEG_CUDA is on, but cuda.h was not found. Set CUDAToolkit_ROOT.")
  endif()
endif()
message(STATUS "tensorkeg's CUDA back end: ${has_cuda}")

if(has_cuda)
  set(cuda_sources src/device/cuda/cuda.cpp src/device/cuda/decoder.cpp src/device/cuda/library.cpp)
  target_sources(tensorkeg PRIVATE ${cuda_sources})
  # -idirafter, since the toolkit's folder may be /usr/include, whose place in the search order must not change.
  set(cuda_options -idirafter${TENSORKEG_CUDA_INCLUDE_DIR})
  set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS ${cuda_options})
  set_source_files_properties(src/device/driver.cpp PROPERTIES COMPILE_DEFINITIONS TENSORKEG_CUDA)
  target_link_libraries(tensorkeg PRIVATE ${CMAKE_DL_LIBS})

  find_program(TENSORKEG_NVCC nvcc HINTS ${TENSORKEG_CUDA_INCLUDE_DIR}/../bin)
  find_program(TENSORKEG_BIN2C bin2c HINTS ${TENSORKEG_CUDA_INCLUDE_DIR}/../bin)
  if(TENSORKEG_NVCC AND TENSORKEG_BIN2C)
    set(kernel ${PROJECT_SOURCE_DIR}/src/device/cuda/kernel.cu)
    add_custom_command(OUTPUT kernel_image.cpp DEPENDS ${kernel} DEPFILE kernel_image.d VERBATIM
      COMMAND ${TENSORKEG_NVCC} -std=c++20 --expt-relaxed-constexpr -fatbin -arch=$<IF:$<CONFIG:Release>,all-major,compute_80> --threads 2
              -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
              -MD -MF kernel_image.d -MT kernel_image.cpp ${kernel} -o kernel.fatbin
      COMMAND ${TENSORKEG_BIN2C} --type longlong --name tensorkeg_kernel_image kernel.fatbin > kernel_image.cpp)
    set_source_files_properties(${PROJECT_BINARY_DIR}/kernel_image.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    target_sources(tensorkeg PRIVATE ${PROJECT_BINARY_DIR}/kernel_image.cpp)
    set_source_files_properties(src/device/cuda/decoder.cpp PROPERTIES COMPILE_DEFINITIONS TENSORKEG_CUDA_KERNEL)
  else()
    message(STATUS "nvcc was not found, so compressed tensors are decoded by the CPU on their way to a GPU")
  endif()
endif()
