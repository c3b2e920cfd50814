# The optional target tensorkeg::mpi. Its code is all in a header, so the library itself is tied to no MPI.
if(NOT TARGET tensorkeg::mpi)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX GLOBAL)
  add_library(tensorkeg::mpi INTERFACE IMPORTED GLOBAL)
  target_link_libraries(tensorkeg::mpi INTERFACE tensorkeg::tensorkeg MPI::MPI_CXX)
endif()
