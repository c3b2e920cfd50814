// A parameter server and two worker processes fit a linear model over loopback TCP. The server is one thread,
// which applies each gradient as it comes. A third client stalls in mid-message, and holds up nobody.
#include <poll.h>
#include <sys/wait.h>
#include <tensorkeg/channel.hpp>
#include <unistd.h>

#include <cstdio>
#include <list>
#include <random>

namespace {

constexpr std::size_t kFeatures = 256;
constexpr int kWorkers = 2;
constexpr int kSteps = 120;
constexpr int kBatch = 256;
const keg::ChannelOptions kOptions{.timeout = std::chrono::seconds(60)};

struct Pull {
  int step = 0;
  std::vector<float> weights;
};

struct Push {
  double loss = 0;
  std::vector<float> gradient;
};

// The squared error on a batch of this worker's own data, in which feature i has the true weight i % 5.
Push compute(std::span<const float> weights, std::mt19937& random) {
  Push push{0, std::vector<float>(kFeatures)};
  std::normal_distribution<float> normal;
  std::vector<float> x(kFeatures);
  for (int sample = 0; sample < kBatch; ++sample) {
    float error = 0;
    for (std::size_t i = 0; i < kFeatures; ++i) {
      x[i] = normal(random);
      error += x[i] * (weights[i] - static_cast<float>(i % 5));
    }
    push.loss += error * error / kBatch;
    for (std::size_t i = 0; i < kFeatures; ++i) push.gradient[i] += error * x[i] / kBatch;
  }
  return push;
}

void work(const std::string& address, int seed) {
  keg::Channel server = keg::Channel::connect(address, kOptions);
  std::mt19937 random(seed);
  while (server.wait()) server.send(compute(server.receive<Pull>().weights, random));
}

struct Client {
  keg::Channel channel;
  bool is_owed_model = true;
  short awaits = POLLIN;
};

class Server {
 public:
  // Returns the last loss over the first, once each worker has been dismissed.
  double run(keg::Listener& listener) {
    std::list<Client> clients;
    while (dismissed_ < kWorkers) {
      std::vector<pollfd> waiting{{listener.descriptor().fd, POLLIN, 0}};
      for (const Client& client : clients)
        waiting.push_back({client.channel.descriptor().fd, client.awaits, 0});
      if (::poll(waiting.data(), waiting.size(), 60'000) == 0)
        throw std::runtime_error("the workers are silent");
      if (std::optional<keg::Channel> channel = listener.try_accept())
        clients.push_back({std::move(*channel)});
      clients.remove_if([&](Client& client) { return !serve(client); });
    }
    return losses_.back() / losses_.front();
  }

 private:
  // Does what it can without waiting. Returns whether to keep the client: one that fails is dropped.
  bool serve(Client& client) try {
    keg::Channel& channel = client.channel;
    // A client is not heard until it has taken its last answer, so answers cannot pile up.
    if (const auto push =
            channel.flush() ? channel.try_receive<Push>({.max_bytes = 1 << 20}) : std::nullopt) {
      if (model_.step == kSteps) return ++dismissed_, false;
      apply(*push);
      client.is_owed_model = true;
    }
    // It gets a copy, since the weights may change before it has taken them.
    if (std::exchange(client.is_owed_model, false))
      channel.post(keg::Message(keg::to_value(model_, keg::Numbers::kTensors)));
    client.awaits = channel.flush() ? POLLIN : POLLOUT;
    return true;
  } catch (const std::exception& error) {
    std::printf("dropping a client: %s\n", error.what());
    return false;
  }

  void apply(const Push& push) {
    if (push.gradient.size() != kFeatures) throw std::length_error("its gradient has the wrong size");
    for (std::size_t i = 0; i < kFeatures; ++i) model_.weights[i] -= 0.05F * push.gradient[i];
    if (model_.step % 20 == 0) std::printf("step %3d: loss %g\n", model_.step, push.loss);
    losses_.push_back(push.loss);
    ++model_.step;
  }

  Pull model_{0, std::vector<float>(kFeatures)};
  std::vector<double> losses_;
  int dismissed_ = 0;
};

}  // namespace

int main() {
  keg::Listener listener(":0", kOptions);
  const keg::Channel stalled = keg::Channel::connect(listener.address(), kOptions);
  const keg::Message unfinished(keg::to_value(Push{}));
  if (::write(stalled.descriptor().fd, unfinished.buffers()[0].data(), 70) != 70) return 1;

  for (int worker = 0; worker < kWorkers; ++worker) {
    if (fork() == 0) {
      work(listener.address(), worker);
      return 0;
    }
  }
  bool good = Server().run(listener) < 1e-3;
  for (int status = 0; wait(&status) > 0;) good = good && status == 0;
  return good ? 0 : 1;
}
