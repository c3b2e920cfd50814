// Runs the C++ samples of one page of the manual, and checks what they did.
//
// test_install.py writes the samples to PAGE/NUMBER.inc, and their #include lines to headers.inc. Around each
// is what the page takes as given. It is all one file since most of the compiler's time goes on the headers.
#include <poll.h>
#include <tensorkeg/tensorkeg.hpp>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <future>
#include <map>
#include <numeric>
#include <source_location>
#include <stdexcept>
#include <thread>

#include "headers.inc"

using namespace std::chrono_literals;

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::logic_error("the check at line " + std::to_string(where.line()) + " has failed");
}

// Floats that count up from `first`.
keg::Tensor counting(float first, keg::Shape shape = {4096}) {
  keg::Tensor tensor = keg::Tensor::empty(keg::DType::kF32, std::move(shape));
  const std::span<float> values = tensor.values<float>();
  std::iota(values.begin(), values.end(), first);
  return tensor;
}

keg::Value weights_from(float first) { return keg::Map{{"w", counting(first)}}; }

void checkpoints() {
  keg::Value state = weights_from(0);
  for (const std::int64_t expected : {100, 200}) {
    {
#include "checkpoints/1.inc"
      expect(resumed.step.value_or(0) == expected - 100 && state == weights_from(0));
    }
    expect(keg::Checkpoints("s3://samples/series").latest() == expected);
    state = weights_from(7);
  }
}

void compression() {
  const keg::Value state = weights_from(0);
#include "compression/1.inc"
  expect(keg::load("model.keg") == state && std::filesystem::file_size("model.keg") < 4096 * sizeof(float));

  keg::save("step1.keg", state);
  keg::Value live = weights_from(0);
  keg::Value step2 = weights_from(0);
  step2["w"].as_tensor().values<float>()[9] = -1;
#include "compression/2.inc"
  expect(back == step2 && live == step2 && std::filesystem::file_size("delta2.keg") < 1024);
}

// On three ranks.
void distributed() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int root = 0;

  const std::int64_t row = std::int64_t{4} * rank;
  const keg::Tensor shard = counting(static_cast<float>(4 * row), {rank == 2 ? 3 : 4, 4});
  std::string own;
  if (rank == 1) {
#include "distributed/1.inc"
    own = name;
  } else {
    own = keg::save_shard("run/step-100", rank,
                          {{.path = {"model", "w"}, .value = shard, .whole = {11, 4}, .offset = {row, 0}}});
  }
  std::vector<std::string> names;
  for (const keg::Value& name : keg::mpi::gather(own, root, MPI_COMM_WORLD))
    names.emplace_back(name.as_string());
  if (rank == root) {
#include "distributed/2.inc"
    expect(keg::open("run/step-100").read({"model", "w"}) == counting(0, {11, 4}));
  }

  // Each rank sends before it receives, which MPI allows for a message that is small enough to be buffered.
  const auto tree_of = [](int one) -> keg::Value {
    return keg::Map{{"w", counting(static_cast<float>(one), {4})}};
  };
  const keg::Value tree = tree_of(rank);
  const keg::Value mine = tree_of(-1);
  const int destination = (rank + 1) % 3;
  const int before = (rank + 2) % 3;
  const int tag = 7;
  MPI_Status status;
#include "distributed/3.inc"
  expect(sent == tree_of(before) && mine == sent && status.MPI_SOURCE == before && same == tree_of(root));
  expect(rank == root ? all == std::vector{tree_of(0), tree_of(1), tree_of(2)} : all.empty());
  MPI_Finalize();
}

void export_page() {
  keg::save("run.keg", keg::Map{{"model", weights_from(0)}, {"step", 100}});
#include "export/1.inc"
  const keg::Archive model = keg::open("model");
  expect(model.tree().as_map().size() == 1 && model.read("w").dtype() == keg::DType::kBF16);
  expect(model.read("w") == source.read("w") &&
         std::filesystem::exists("model/model.safetensors.index.json"));
}

void gpu_page() {
  const keg::Tensor floats = counting(0, {4096, 2048});
  const keg::Tensor host = keg::Tensor::borrow(floats.bytes(), keg::DType::kBF16, {4096, 4096});
  keg::save("given.keg", host);
  const auto owner =
      std::make_shared<keg::Value>(keg::load("given.keg", {.device = {keg::Device::kCuda, 0}}));
  void* device_pointer = owner->as_tensor().data();
  void* stream = nullptr;
#include "gpu/1.inc"
  expect(fresh["weight"].as_tensor().device() == gpu);
  keg::save("both.keg", keg::List{state["weight"], fresh["weight"]});
  expect(keg::load("both.keg") == keg::Value(keg::List{host, host}));
}

keg::Value answer(const keg::Value& question) { return keg::List{"answer", question}; }

// A client of the sample that listens at `path`.
std::future<void> ask_twice(const std::string& path) {
  return std::async(std::launch::async, [path] {
    keg::Channel channel = [&] {
      for (int tries = 0;; ++tries) {
        try {
          return keg::Channel::connect("unix:" + path, {.timeout = 30s});
        } catch (const keg::Error&) {
          if (tries == 3000) throw;
          std::this_thread::sleep_for(10ms);
        }
      }
    }();
    for (const float first : {1.0F, 2.0F}) {
      channel.send(weights_from(first));
      expect(channel.receive() == answer(weights_from(first)));
    }
    channel.shutdown();
  });
}

void messages() {
  {
    const keg::Value tree = weights_from(0);
    const auto owner = std::make_shared<keg::Bytes>();
    struct {
      keg::Bytes& carried;
      void write(std::span<const std::byte> buffer) {
        carried.insert(carried.end(), buffer.begin(), buffer.end());
      }
    } transport{*owner};
    const keg::Bytes& bytes = *owner;
#include "messages/1.inc"
    expect(back == tree);
  }
  {
    const std::vector<float> weights = {1, 2, 3};
    keg::Bytes buffer;
#include "messages/2.inc"
    expect(got.loss == 0.5 && got.gradient == weights);
    expect(keg::decode_message(buffer)["loss"].as_float() == 0.5);
  }
  {
    std::future<void> asking = ask_twice("socket");
#include "messages/3.inc"
    asking.get();
  }
  {
    std::future<void> asking = ask_twice("socket");
#include "messages/4.inc"
    const auto serve = [&] {
#include "messages/5.inc"
    };
    try {
      for (pollfd ready{client.descriptor().fd, POLLIN, 0}; poll(&ready, 1, 30'000) == 1;) {
        serve();
        ready.events = client.flush() ? POLLIN : POLLOUT;
      }
    } catch (const keg::Error& error) {
      expect(error.os_error() == EPIPE);
    }
    asking.get();
  }
}

struct Config {
  std::string name;
  std::vector<std::int64_t> shape;
  friend bool operator==(const Config&, const Config&) = default;
};

struct Push {
  std::vector<float> gradient;
};

struct RunV1 {
  float rate;
  std::vector<float> weights;
};
struct Run {
  float rate;
  std::vector<float> weights;
};
#include "serial/2.inc"

enum class Access { kRead = 1, kAudit = 1 << 20 };
#include "serial/4.inc"

class Timeout {
 public:
  explicit Timeout(std::int64_t milliseconds = 0) : milliseconds_(milliseconds) {}
  [[nodiscard]] std::int64_t milliseconds() const { return milliseconds_; }

 private:
  std::int64_t milliseconds_;
};
#include "serial/8.inc"

void serial() {
  {
    auto [channel, peer] = keg::Channel::pair({.timeout = 30s});
    const Push push{{1, 2}};
    peer.send(Push{{3}});
#include "serial/1.inc"
    expect(back.step == 100 && back.activation == Activation::kGelu && back.weights == state.weights);
    expect(keg::open("run.keg").at("activation").as_string() == "kGelu");
    expect(got.gradient == std::vector<float>{3} && peer.receive<Push>().gradient == push.gradient);
  }
  {
    const keg::List weights{1.0};
    const keg::Value old = keg::Map{{"rate", 50.0}, {"weights", weights}};
    const keg::Value renamed =
        keg::Map{{"__version__", 2}, {"lr", 0.25}, {"warm_up", 9}, {"weights", weights}};
    expect(keg::from_value<Run>(old).rate == 0.5F && keg::from_value<Run>(renamed).rate == 0.25F);
  }
  {
    const Config config{"tiny", {768, 768}};
    keg::save("config.keg", config);
    keg::Value state;
#include "serial/3.inc"
    expect(back == config && state["config"]["shape"] == keg::Value(keg::List{768, 768}));
    expect(keg::load<Config>("next.keg", {.base = keg::open("config.keg").tree()}) == config);
  }
  expect(keg::to_value(Access::kAudit).as_string() == "audit");
  {
#include "serial/5.inc"
    expect(back.name == "tiny" && back.shape == config.shape && back.rate == 0.1F);
  }
  {
    Config config{"tiny", {768, 768}};
    keg::Bytes bytes;
#include "serial/6.inc"
    Config other;
    keg::decode_into<keg::wire::Plugin>(bytes, keg::sealed(other));
    expect(keg::is_sealed(bytes.data(), bytes.size()) && other == config && config.name == "tiny");
  }
  {
    const keg::Bytes bytes = keg::encode<keg::wire::Plugin>(1U, 2U, 0.5F, 1.5F);
    keg::Decoder<keg::wire::Plugin> in(bytes);
    std::uint32_t rows = 0;
    std::uint32_t columns = 0;
    std::vector<float> weights;
#include "serial/7.inc"
    expect(weights == std::vector{0.5F, 1.5F});
  }
  Timeout timeout;
  expect(keg::decode<Timeout>(keg::encode(Timeout(5))).milliseconds() == 5);
  expect(keg::try_decode_into(keg::encode(Timeout(-5)), timeout).code() == keg::Code::kCorrupt);
}

// The environment has the wrong keys, so only those of the sample open the bucket.
void storage() {
#include "storage/1.inc"
  keg::save(step, weights_from(0));
  expect(keg::load(run.child("step-100.keg")) == weights_from(0));
}

void weight_sync() {
  keg::Checkpoints trainer("s3://samples/policy");
  trainer.save(1, weights_from(1));
  trainer.close();
  const keg::Value live = weights_from(0);
#include "weight-sync/1.inc"
  expect(follower.step() == 1 && live == weights_from(1));
}

// It copies records from standard input to standard output, which the caller compares.
void tfrs() {
#include "formats/tfrs/1.inc"
}

void torsh() {
  struct Response {
    std::string text;
  };
  const Response request{"ping"};
  // The peer answers with what it got, twice and a bit.
  keg::Bytes buffer;
  const auto send = [&](const keg::Bytes& frame) {
    for (const std::size_t size : {frame.size(), frame.size(), std::size_t{5}})
      std::copy_n(frame.begin(), size, std::back_inserter(buffer));
  };
  std::string handled;
  const auto handle = [&](const Response& response) { handled += response.text; };
#include "formats/torsh/1.inc"
  expect(handled == "pingping" && received.size() == 5);
}

int main(int /*count*/, char** arguments) {
  const std::map<std::string, void (*)()> pages = {
      {"checkpoints", checkpoints},
      {"compression", compression},
      {"distributed", distributed},
      {"export", export_page},
      {"formats/tfrs", tfrs},
      {"formats/torsh", torsh},
      {"gpu", gpu_page},
      {"messages", messages},
      {"serial", serial},
      {"storage", storage},
      {"weight-sync", weight_sync},
  };
  pages.at(arguments[1])();
}
