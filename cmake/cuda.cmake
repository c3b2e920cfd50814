# The CUDA back end. It needs only the toolkit's cuda.h, since it loads the driver at run time.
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
  set(cuda_sources src/device/cuda/cuda.cpp src/device/cuda/library.cpp)
  target_sources(tensorkeg PRIVATE ${cuda_sources})
  # -idirafter, since the toolkit's folder may be /usr/include, whose place in the search order must not change.
  set(cuda_options -idirafter${TENSORKEG_CUDA_INCLUDE_DIR})
  set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS ${cuda_options})
  set_source_files_properties(src/device/driver.cpp PROPERTIES COMPILE_DEFINITIONS TENSORKEG_CUDA)
endif()
