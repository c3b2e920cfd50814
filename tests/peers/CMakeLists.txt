# A project of its own, which run.sh builds against the libtorch and GraphBolt in DGL_PREFIX.
cmake_minimum_required(VERSION 3.25)
project(peers CXX)

add_library(graphbolt_calls MODULE graphbolt_calls.cpp)
target_compile_features(graphbolt_calls PRIVATE cxx_std_17)
target_include_directories(graphbolt_calls SYSTEM PRIVATE
  ${DGL_PREFIX}/include ${DGL_PREFIX}/include/torch/csrc/api/include)
file(GLOB graphbolt ${DGL_PREFIX}/lib/python3.11/site-packages/dgl/graphbolt/libgraphbolt_*.so)
target_link_libraries(graphbolt_calls PRIVATE
  ${graphbolt} ${DGL_PREFIX}/lib/libtorch_cpu.so ${DGL_PREFIX}/lib/libc10.so)
