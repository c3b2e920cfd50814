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
