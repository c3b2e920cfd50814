#pragma once

#include <mpi.h>

#include <exception>
#include <string>
#include <vector>

#include "tensorkeg/message.hpp"

/// Trees of any size over MPI. Link the CMake target `tensorkeg::mpi`.
///
/// Lifetime: each call blocks, and the tensors may be changed when it returns.
/// Threads:  a tree takes several MPI messages, so two threads must not use one peer and tag at once.
/// Throws:   Error: kIo if the communicator returns its errors, and whatever `receive_blocks` throws. A tree
///           that is refused or damaged is still taken in full, so no other rank is left waiting.
namespace keg::mpi {
namespace detail {

inline void check(int result) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int size = 0;
  MPI_Error_string(result, text, &size);
  throw Error(Code::kIo, std::string("MPI failed: ") + text);
}

inline std::string name_of(int rank) { return "<message from rank " + std::to_string(rank) + ">"; }

// A communicator on which no message of the caller's can be taken for one of ours.
struct Duplicate {
  explicit Duplicate(MPI_Comm original) { check(MPI_Comm_dup(original, &comm)); }
  ~Duplicate() { MPI_Comm_free(&comm); }
  Duplicate(const Duplicate&) = delete;
  Duplicate& operator=(const Duplicate&) = delete;
  MPI_Comm comm = MPI_COMM_NULL;
};

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  check(MPI_Comm_rank(comm, &rank));
  return rank;
}

}  // namespace detail

inline void send(const Value& tree, int destination, int tag, MPI_Comm comm,
                 const WriteOptions& options = {}) {
  send_blocks(Message(tree, options), [&](std::span<const std::byte> block) {
    detail::check(MPI_Send(block.data(), static_cast<int>(block.size()), MPI_BYTE, destination, tag, comm));
  });
}

/// With MPI_ANY_SOURCE or MPI_ANY_TAG, `status` tells whose tree it was. MPI_PROC_NULL gives null.
[[nodiscard]] inline Value receive(int source, int tag, MPI_Comm comm, const ReceiveOptions& options = {},
                                   MPI_Status* status = nullptr) {
  MPI_Status first;
  detail::check(MPI_Probe(source, tag, comm, &first));
  if (status != nullptr) *status = first;
  if (source == MPI_PROC_NULL) return {};
  const auto take = [&](std::span<std::byte> block) {
    detail::check(MPI_Recv(block.data(), static_cast<int>(block.size()), MPI_BYTE, first.MPI_SOURCE,
                           first.MPI_TAG, comm, MPI_STATUS_IGNORE));
  };
  return receive_blocks(take, options, detail::name_of(first.MPI_SOURCE));
}

/// Returns the root's `tree` on every rank. The other ranks' `tree` is not used.
[[nodiscard]] inline Value broadcast(const Value& tree, int root, MPI_Comm comm,
                                     const WriteOptions& sending = {}, const ReceiveOptions& receiving = {}) {
  const auto share = [&](std::span<const std::byte> block) {
    detail::check(MPI_Bcast(const_cast<std::byte*>(block.data()), static_cast<int>(block.size()), MPI_BYTE,
                            root, comm));
  };
  if (detail::rank_in(comm) != root) return receive_blocks(share, receiving, detail::name_of(root));
  send_blocks(Message(tree, sending), share);
  return tree;
}

/// Returns each rank's `tree`, in order, on the root, and nothing on the others. The trees may differ in any
/// way.
[[nodiscard]] inline std::vector<Value> gather(const Value& tree, int root, MPI_Comm comm,
                                               const WriteOptions& sending = {},
                                               const ReceiveOptions& receiving = {}) {
  const detail::Duplicate own(comm);
  if (detail::rank_in(comm) != root) {
    send(tree, root, 0, own.comm, sending);
    return {};
  }
  int ranks = 0;
  detail::check(MPI_Comm_size(comm, &ranks));
  std::vector<Value> trees(ranks);
  std::exception_ptr failure;
  for (int rank = 0; rank < ranks; ++rank) {
    try {
      trees[rank] = rank == root ? tree : receive(rank, 0, own.comm, receiving);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  return trees;
}

}  // namespace keg::mpi
