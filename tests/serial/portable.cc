// Built by each compiler that the headers support. All must find the same names, and write the same files.
//   portable FOLDER   writes FOLDER/state.keg and FOLDER/state.sealed, and reads FOLDER/python.keg
#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <memory>
#include <set>

#include "tensorkeg/channel.hpp"
#include "tensorkeg/serial/envelope.hpp"
#include "tensorkeg/serial/stream.hpp"
#include "tensorkeg/tensorkeg.hpp"

namespace {

enum class Edges { kBelow = -129, kLeast, kZero = 0, kAlias = 0, kGreatest = 255, kAbove };
enum Plain { kOff, kOn };
enum class Bit : bool { kNo, kYes };
template <class A, class B>
struct Outer {
  enum class Inner : std::uint8_t { kFirst, kLast = 255 };
  struct Nested {};
};

struct Sgd {
  float momentum = 0;
};
template <class T>
struct Adam {
  std::vector<T> moments;
};
template <int kSize>
struct Fixed {};

class Module {
  int id_ = 3;

 public:
  using KegFields = keg::Fields<&Module::id_>;
};

struct Linear : Module {
  float weights[2][2] = {};
  using KegFields = keg::Fields<keg::kBase<Module>, &Linear::weights>;
};

struct Node {
  std::vector<Node> children;
};

struct State {
  std::string name;
  std::vector<float> bias;
  std::vector<Edges> edges;
  Plain plain = kOff;
  std::variant<Sgd, Adam<double>> optimiser;
  std::unique_ptr<Linear> layer;
  std::map<std::string, std::chrono::milliseconds> times;
  Node tree;
};

}  // namespace

template <>
struct keg::History<State> {
  static constexpr keg::Renamed kRenamed[] = {{"title", "name"}};
  static constexpr std::uint32_t kVersion = 2;
};

template <class T>
void print_description() {
  auto print = [](std::string_view piece) { std::printf("%s", std::string(piece).c_str()); };
  keg::serial::describe_type<T, keg::wire::Native>(print);
  std::printf("\n");
}

int main(int /*count*/, char** arguments) {
  const std::string folder = arguments[1];
  enum class Local { kHere };
  struct Inside {};
  print_description<State>();
  print_description<std::tuple<Bit, Outer<int, long>::Inner, Local>>();
  using Choice = std::variant<std::monostate, std::string, long long, unsigned char, Inside, Fixed<3>,
                              Outer<int, long>::Nested, Local, std::set<char>, std::pair<bool, long>>;
  for (const std::string_view name : keg::serial::kAlternativeNames<Choice>)
    std::printf("%s ", std::string(name).c_str());
  std::printf("\n");

  State state = keg::load<State>(folder + "/python.keg");
  state.layer->weights[1][0] = 7;
  keg::save(folder + "/state.keg", state);
  keg::load_into(folder + "/state.keg", state);
  std::ofstream file(folder + "/state.sealed", std::ios::binary);
  keg::encode_to(file, keg::sealed(state));
  State back;
  keg::decode_into(keg::encode(keg::sealed(state)), keg::sealed(back));
  return keg::to_value(back) == keg::to_value(state) ? 0 : 1;
}
