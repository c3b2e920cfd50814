find_package(benchmark REQUIRED)

# Each file is a program: serial.cpp becomes bench_serial. The target `benchmarks` builds them all.
add_custom_target(benchmarks)
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE tensorkeg benchmark::benchmark)
  add_dependencies(benchmarks bench_${name})
endforeach()

# The peers of bench_messages. Their code is generated now, and not at build time, since clang-tidy needs it too.
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
if(NOT EXISTS ${generated}/tensor_generated.h)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND protoc --cpp_out=${generated} tensor.proto COMMAND flatc --cpp -o ${generated} tensor.fbs
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()
target_sources(bench_messages PRIVATE ${generated}/tensor.pb.cc)
target_include_directories(bench_messages SYSTEM PRIVATE ${generated})
target_link_libraries(bench_messages PRIVATE PkgConfig::protobuf PkgConfig::tensorkeg_native)
