// A parameter server and two worker processes fit a linear model over loopback TCP.
#include <sys/wait.h>
#include <tensorkeg/channel.hpp>
#include <tensorkeg/serial/value.hpp>
#include <unistd.h>

#include <cstdio>
#include <random>

namespace {

constexpr std::int64_t kFeatures = 256;
constexpr int kWorkers = 2;
constexpr int kSteps = 60;
constexpr int kBatch = 256;
const keg::ChannelOptions kOptions{.timeout = std::chrono::seconds(60)};

struct Pull {
  int step;
  keg::Tensor weights;
};

struct Push {
  double loss;
  keg::Tensor gradient;
};

// The squared error on a batch of this worker's own data, in which feature i has the true weight i % 5.
Push compute(std::span<const float> weights, std::mt19937& random) {
  Push push{0, keg::Tensor::empty(keg::DType::kF32, {kFeatures})};
  const std::span<float> gradient = push.gradient.values<float>();
  std::ranges::fill(gradient, 0.0F);
  std::normal_distribution<float> normal;
  std::vector<float> x(kFeatures);
  for (int sample = 0; sample < kBatch; ++sample) {
    float error = 0;
    for (int i = 0; i < kFeatures; ++i) {
      x[i] = normal(random);
      error += x[i] * (weights[i] - static_cast<float>(i % 5));
    }
    push.loss += error * error / kBatch;
    for (int i = 0; i < kFeatures; ++i) gradient[i] += error * x[i] / kBatch;
  }
  return push;
}

void work(const std::string& address, int seed) {
  keg::Channel server = keg::Channel::connect(address, kOptions);
  std::mt19937 random(seed);
  while (server.wait()) {
    const auto pull = keg::from_value<Pull>(server.receive());
    server.send(keg::to_value(compute(pull.weights.values<const float>(), random)));
  }
}

// Returns the last loss over the first.
double serve(keg::Listener& listener) {
  std::vector<keg::Channel> workers;
  while (workers.size() < kWorkers) workers.push_back(listener.accept());

  std::vector<float> weights(kFeatures);
  std::vector<float> gradient(kFeatures);
  // Each gradient lands in the same memory, and one of another shape is refused.
  const keg::ReceiveOptions receiving{
      .into = keg::Map{{"gradient", keg::Tensor::borrow(std::span(gradient), {kFeatures})}}};
  std::vector<double> losses(kSteps);
  for (int step = 0; step < kSteps; ++step) {
    // Encoded once, for all workers.
    const keg::Message pull(keg::to_value(Pull{step, keg::Tensor::borrow(std::span(weights), {kFeatures})}));
    for (keg::Channel& worker : workers) worker.send(pull);
    for (keg::Channel& worker : workers) {
      losses[step] += keg::from_value<Push>(worker.receive(receiving)).loss / kWorkers;
      for (int i = 0; i < kFeatures; ++i) weights[i] -= 0.1F * gradient[i] / kWorkers;
    }
    if (step % 10 == 0) std::printf("step %2d: loss %g\n", step, losses[step]);
  }
  return losses.back() / losses.front();
}

}  // namespace

int main() {
  keg::Listener listener(":0", kOptions);
  for (int worker = 0; worker < kWorkers; ++worker) {
    if (fork() == 0) {
      work(listener.address(), worker);
      return 0;
    }
  }
  bool good = serve(listener) < 1e-3;
  for (int status = 0; wait(&status) > 0;) good = good && status == 0;
  return good ? 0 : 1;
}
