// Run by mpirun on three ranks, each of which runs every test.
#include <cstdlib>

#include "support/values.hpp"
#include "tensorkeg/mpi.hpp"

namespace keg {
namespace {

using test::random_tensor;

int rank = 0;

Value state_of(int owner) {
  return Map{{"rank", owner},
             {"small", random_tensor(DType::kBF16, {3 + owner, 5}, owner)},
             {"large", random_tensor(DType::kF32, {2'500'001 * owner}, owner)},
             {"scalar", random_tensor(DType::kF64, {}, owner)}};
}

TEST(Mpi, SendsToAReceiverThatTakesAnySource) {
  if (rank != 0) {
    mpi::send(state_of(rank), 0, 10 + rank, MPI_COMM_WORLD,
              {.compression = static_cast<Compression>(rank - 1)});
  } else {
    int sum = 0;
    for (int i = 0; i < 2; ++i) {
      MPI_Status status;
      const Value found = mpi::receive(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, {}, &status);
      EXPECT_EQ(found, state_of(status.MPI_SOURCE));
      EXPECT_EQ(status.MPI_TAG, 10 + status.MPI_SOURCE);
      sum += status.MPI_SOURCE;
    }
    EXPECT_EQ(sum, 3);
    EXPECT_TRUE(mpi::receive(MPI_PROC_NULL, 0, MPI_COMM_WORLD).is_null());
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Mpi, BroadcastsIntoExistingTensors) {
  const Tensor mine = Tensor::empty(DType::kF32, {2'500'001});
  const Value found = mpi::broadcast(rank == 1 ? state_of(1) : Value(), 1, MPI_COMM_WORLD, {},
                                     {.into = Map{{"large", mine}}});
  EXPECT_EQ(found, state_of(1));
  EXPECT_EQ(found["large"].as_tensor().data() == mine.data(), rank != 1);
}

TEST(Mpi, ARankThatRefusesLeavesNoneWaiting) {
  if (rank == 2) {
    EXPECT_FAILS(mpi::broadcast({}, 1, MPI_COMM_WORLD, {}, {.max_bytes = 1000}), Code::kLimit, "rank 1");
  } else {
    EXPECT_EQ(mpi::broadcast(state_of(1), 1, MPI_COMM_WORLD), state_of(1));
  }
  if (rank == 0) {
    EXPECT_FAILS(mpi::gather({}, 0, MPI_COMM_WORLD, {}, {.like = state_of(2)}), Code::kMismatch, "rank 1");
  } else {
    EXPECT_TRUE(mpi::gather(state_of(rank), 0, MPI_COMM_WORLD).empty());
  }
}

TEST(Mpi, GathersTreesThatDiffer) {
  const List expected = rank == 2 ? List{state_of(0), state_of(1), state_of(2)} : List();
  EXPECT_EQ(mpi::gather(state_of(rank), 2, MPI_COMM_WORLD), expected);
}

TEST(Mpi, CarriesMoreThanAnIntCanCount) {
  // Pages that are only read take no memory.
  constexpr std::int64_t kSize = (std::int64_t{1} << 31) + 4099;
  const std::shared_ptr<void> memory(std::calloc(kSize, 1), std::free);
  const Tensor huge = Tensor::share(memory, memory.get(), DType::kU8, {kSize});
  for (std::int64_t at = kSize - 1; at >= 0; at -= 50'000'017) huge.data()[at] = std::byte(at % 251 + 1);

  EXPECT_TRUE(mpi::broadcast(huge, 0, MPI_COMM_WORLD).as_tensor() == huge);
  // Gathering is made of `send` and `receive`.
  const std::vector<Value> all = mpi::gather(rank == 1 ? huge : Tensor(), 0, MPI_COMM_WORLD);
  EXPECT_TRUE(rank != 0 || all[1].as_tensor() == huge);
}

}  // namespace
}  // namespace keg

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &keg::rank);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
