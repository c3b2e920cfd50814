# tests/python/test_runtimes.py loads this, to hold C++ calls against torch and ml_dtypes.
if(TENSORKEG_PYTHON)
  add_library(runtimes_bridge MODULE bridge.cpp)
  target_link_libraries(runtimes_bridge PRIVATE tensorkeg)
  target_link_options(runtimes_bridge PRIVATE LINKER:--exclude-libs,ALL)
endif()
