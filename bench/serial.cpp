// Typed values: encoding beside cereal and memcpy code that checks nothing, saving beside a Tensor, and
// compiling.
#include "tensorkeg/serial.hpp"

#include <benchmark/benchmark.h>
#include <cereal/archives/binary.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <streambuf>

#include "tensorkeg/serial/envelope.hpp"
#include "tensorkeg/typed.hpp"

namespace {

struct Record {
  std::string name;
  std::int64_t step = 0;
  float scale = 0;
  std::vector<std::int64_t> shape;
  std::vector<float> values;

  bool operator==(const Record&) const = default;
};

void serialize(auto& archive, Record& record) {
  archive(record.name, record.step, record.scale, record.shape, record.values);
}

using Records = std::vector<Record>;
using Large = std::vector<float>;

template <class T>
T sample();

// Names of 10 to 30 characters, 1 to 4 sizes and 4 to 16 values.
template <>
Records sample() {
  std::mt19937 random(1);
  const auto between = [&](unsigned low, unsigned high) { return low + random() % (high - low + 1); };
  Records records(100);
  for (Record& record : records) {
    record = {std::string(between(10, 30), 'n'), static_cast<std::int64_t>(random()), 0.5F,
              std::vector<std::int64_t>(between(1, 4), 768), std::vector<float>(between(4, 16), 1.5F)};
  }
  return records;
}

template <>
Large sample() {
  return Large(std::size_t{1} << 20, 1.5F);
}

template <class W>
struct Keg {
  static std::size_t write(std::span<std::byte> buffer, const auto& value) {
    return keg::encode_into<W>(buffer, value);
  }
  static void read(std::span<std::byte> bytes, auto& value) { keg::decode_into<W>(bytes, value); }
};

template <class W>
struct InEnvelope {
  static std::size_t write(std::span<std::byte> buffer, const auto& value) {
    return keg::encode_into<W>(buffer, keg::sealed(value));
  }
  static void read(std::span<std::byte> bytes, auto& value) {
    keg::decode_into<W>(bytes, keg::sealed(value));
  }
};

// With counts of 64 bits it writes the bytes of the Tvm encoding.
template <class Count>
struct Memcpy {
  template <class T>
  [[gnu::always_inline]] static void put(std::byte*& at, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      std::memcpy(at, &value, sizeof value);
      at += sizeof value;
    } else {
      const auto count = static_cast<Count>(value.size());
      put(at, count);
      std::memcpy(at, value.data(), count * sizeof value[0]);
      at += count * sizeof value[0];
    }
  }

  template <class T>
  [[gnu::always_inline]] static void get(const std::byte*& at, T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      std::memcpy(&value, at, sizeof value);
      at += sizeof value;
    } else {
      Count count = 0;
      get(at, count);
      if (value.size() != count) value.resize(count);
      std::memcpy(value.data(), at, count * sizeof value[0]);
      at += count * sizeof value[0];
    }
  }

  template <class T>
  static std::size_t write(std::span<std::byte> buffer, const T& value) {
    std::byte* at = buffer.data();
    if constexpr (std::is_same_v<T, Large>) {
      put(at, value);
    } else {
      put(at, static_cast<Count>(value.size()));
      for (const Record& record : value) {
        put(at, record.name), put(at, record.step), put(at, record.scale);
        put(at, record.shape), put(at, record.values);
      }
    }
    return at - buffer.data();
  }

  template <class T>
  static void read(std::span<std::byte> bytes, T& value) {
    const std::byte* at = bytes.data();
    if constexpr (std::is_same_v<T, Large>) {
      get(at, value);
    } else {
      Count count = 0;
      get(at, count);
      value.resize(count);
      for (Record& record : value) {
        get(at, record.name), get(at, record.step), get(at, record.scale);
        get(at, record.shape), get(at, record.values);
      }
    }
  }
};

// cereal is given the same fixed buffer, which is faster for it than the usual stringstream.
struct Cereal {
  struct Buffer : std::streambuf {
    explicit Buffer(std::span<std::byte> bytes) {
      char* begin = reinterpret_cast<char*>(bytes.data());
      setp(begin, begin + bytes.size());
      setg(begin, begin, begin + bytes.size());
    }
    [[nodiscard]] std::size_t written() const { return pptr() - pbase(); }
  };

  static std::size_t write(std::span<std::byte> bytes, const auto& value) {
    Buffer buffer(bytes);
    std::ostream stream(&buffer);
    cereal::BinaryOutputArchive{stream}(value);
    return buffer.written();
  }

  static void read(std::span<std::byte> bytes, auto& value) {
    Buffer buffer(bytes);
    std::istream stream(&buffer);
    cereal::BinaryInputArchive{stream}(value);
  }
};

template <class T>
std::vector<std::byte> buffer_for(const T& value) {
  return std::vector<std::byte>(2 * keg::encoded_size(value));
}

template <class Library, class T>
void encode(benchmark::State& state) {
  const T value = sample<T>();
  auto buffer = buffer_for(value);
  std::size_t size = 0;
  for (auto _ : state) {
    size = Library::write(buffer, value);
    benchmark::DoNotOptimize(buffer.data());
    benchmark::ClobberMemory();
  }
  state.counters["bytes"] = static_cast<double>(size);
}

template <class Library, class T, bool kFresh>
void decode(benchmark::State& state) {
  const T value = sample<T>();
  auto bytes = buffer_for(value);
  bytes.resize(Library::write(bytes, value));
  T back = value;
  back.back() = {};  // so that the check below needs a decoding to pass
  for (auto _ : state) {
    if (kFresh) back = T();
    Library::read(bytes, back);
    benchmark::DoNotOptimize(back.data());
    benchmark::ClobberMemory();
  }
  if (back != value) state.SkipWithError("the value did not come back");
}

template <class Library>
void add(const std::string& name) {
  benchmark::RegisterBenchmark(("records/encode/" + name).c_str(), encode<Library, Records>);
  benchmark::RegisterBenchmark(("records/decode/" + name).c_str(), decode<Library, Records, false>);
  benchmark::RegisterBenchmark(("records/decode_new/" + name).c_str(), decode<Library, Records, true>);
  benchmark::RegisterBenchmark(("4MiB/encode/" + name).c_str(), encode<Library, Large>);
  benchmark::RegisterBenchmark(("4MiB/decode/" + name).c_str(), decode<Library, Large, false>);
}

template <class W>
void checksum(benchmark::State& state) {
  const auto bytes = keg::encode<W>(sample<Records>());
  for (auto _ : state) {
    benchmark::DoNotOptimize(keg::serial::crc32c(bytes));
    benchmark::ClobberMemory();
  }
}

// GPT-2's table of embeddings: 154 MB.
constexpr std::int64_t kWeights = std::int64_t{50257} * 768;
constexpr const char* kFile = "build/bench_serial.keg";

struct AsStruct {
  struct State {
    std::int64_t step = 0;
    std::vector<float> weights;
  };
  static State make() { return {1, std::vector<float>(kWeights, 1.5F)}; }
  static State load() { return keg::load<State>(kFile); }
  static float last(const State& state) { return state.weights.back(); }
};

struct AsTensor {
  static keg::Value make() {
    const auto weights = keg::Tensor::empty(keg::DType::kF32, {kWeights});
    std::ranges::fill(weights.values<float>(), 1.5F);
    return keg::Map{{"step", 1}, {"weights", weights}};
  }
  static keg::Value load() { return keg::load(kFile); }
  static float last(const keg::Value& state) {
    return state["weights"].as_tensor().values<const float>().back();
  }
};

double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  status >> kilobytes;
  return kilobytes * 1024 / 1e6;
}

enum class Work { kSave, kSaveDurably, kLoad, kLoadInto };

// The peak is that of the whole process, which holds one state.
template <class Form, Work kWork>
void on_file(benchmark::State& state) {
  std::optional held = Form::make();
  keg::save(kFile, *held, {.durable = false});
  if (kWork == Work::kLoad) held.reset();
  std::ofstream("/proc/self/clear_refs") << "5";
  for (auto _ : state) {
    if constexpr (kWork == Work::kLoad) {
      if (Form::last(Form::load()) != 1.5F) state.SkipWithError("the value did not come back");
    } else if constexpr (kWork == Work::kLoadInto) {
      keg::load_into(kFile, *held);
    } else {
      keg::save(kFile, *held, {.durable = kWork == Work::kSaveDurably});
    }
  }
  state.counters["peak_MB"] = peak_megabytes();
  std::filesystem::remove(kFile);
}

void add_slow(const std::string& name, void (*work)(benchmark::State&)) {
  benchmark::RegisterBenchmark(name.c_str(), work)->UseRealTime()->Unit(benchmark::kMillisecond);
}

template <class Form>
void add_file(const std::string& name) {
  add_slow("154MB/save/" + name, on_file<Form, Work::kSaveDurably>);
  add_slow("154MB/save_not_durable/" + name, on_file<Form, Work::kSave>);
  add_slow("154MB/load/" + name, on_file<Form, Work::kLoad>);
  add_slow("154MB/load_into/" + name, on_file<Form, Work::kLoadInto>);
}

// The plugin example of the first release or of today, with the headers of either.
template <bool kOldExample, bool kOldHeaders>
void compile(benchmark::State& state) {
  const std::string old = "build/bench_serial_old";
  const auto run = [&](const std::string& command) {
    if (std::system(command.c_str()) != 0) state.SkipWithError("a command failed");
  };
  run("mkdir -p " + old + " && git archive 3c54b27 include examples | tar -xC " + old);
  for (auto _ : state) {
    run("g++ -std=c++20 -O2 -c -o " + old + "/plugin.o -I" + (kOldHeaders ? old : ".") + "/include " +
        (kOldExample ? old : ".") + "/examples/plugin.cpp");
  }
  std::filesystem::remove_all(old);
}

}  // namespace

int main(int argc, char** argv) {
  add<Memcpy<std::uint64_t>>("memcpy");
  add<Memcpy<std::uint32_t>>("memcpy32");
  add<Cereal>("cereal");
  add<Keg<keg::wire::Native>>("Native");
  add<Keg<keg::wire::Tvm>>("Tvm");
  add<Keg<keg::wire::Plugin>>("Plugin");
  add<Keg<keg::wire::Oxicode>>("Oxicode");
  add<InEnvelope<keg::wire::Native>>("sealed_Native");
  add<InEnvelope<keg::wire::Plugin>>("sealed_Plugin");
  benchmark::RegisterBenchmark("records/checksum/Native", checksum<keg::wire::Native>);
  benchmark::RegisterBenchmark("records/checksum/Plugin", checksum<keg::wire::Plugin>);
  add_file<AsStruct>("struct");
  add_file<AsTensor>("Tensor");
  add_slow("compile/old_example/old_headers", compile<true, true>);
  add_slow("compile/old_example/new_headers", compile<true, false>);
  add_slow("compile/new_example", compile<false, false>);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
