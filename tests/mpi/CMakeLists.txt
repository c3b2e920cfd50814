add_executable(mpi_ranks ranks.cpp)
target_link_libraries(mpi_ranks PRIVATE test_support tensorkeg::mpi)

# Open MPI's options for three ranks on any number of cores, as any user, with no network but loopback.
add_test(NAME mpi COMMAND ${MPIEXEC_EXECUTABLE} -n 3 --oversubscribe --allow-run-as-root --bind-to none
  --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader
  --mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1 $<TARGET_FILE:mpi_ranks> --gtest_brief=1)
# Open MPI keeps memory until exit.
set_tests_properties(mpi PROPERTIES TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
