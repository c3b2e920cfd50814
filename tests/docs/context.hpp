// What the C++ samples of the manual take as given. They are compiled against this, and not run.
#pragma once

#include <mpi.h>
#include <tensorkeg/channel.hpp>
#include <tensorkeg/tensorkeg.hpp>

#include <chrono>

using namespace std::chrono_literals;

struct Config {
  std::string name;
  std::vector<std::int64_t> shape;
};

struct Response {
  bool ok;
};

struct Push {
  std::vector<float> gradient;
};

struct Run {
  float rate;
  std::vector<float> weights;
};
struct RunV1 {
  float rate;
  std::vector<float> weights;
};

enum class Access { kRead = 1, kAudit = 1 << 20 };

class Timeout {
 public:
  explicit Timeout(std::int64_t milliseconds = 0) : milliseconds_(milliseconds) {}
  [[nodiscard]] std::int64_t milliseconds() const { return milliseconds_; }

 private:
  std::int64_t milliseconds_;
};

struct Transport {
  void write(std::span<const std::byte> /*bytes*/) {}
};

inline keg::Value answer(keg::Value question) { return question; }
inline void send(const keg::Bytes& /*bytes*/) {}
inline void handle(Response /*response*/) {}

inline keg::Value state, tree, step2, live, mine;
inline keg::Bytes bytes, buffer;
inline std::shared_ptr<void> owner;
inline Transport transport;
inline keg::Tensor shard;
inline std::vector<std::string> names;
inline int rank, root, destination, tag;
inline MPI_Status status;
inline void *device_pointer, *stream;
inline Config config, request;
inline keg::Decoder<keg::wire::Plugin> in(bytes);
inline std::uint32_t rows, columns;
inline std::vector<float> weights;
inline Push push;
inline std::optional<keg::Channel> connected;
inline keg::Channel& channel = *connected;
