// Each line that ends in a comment must fail to compile, with the comment's words in the message.
#include <map>
#include <mutex>

#include "tensorkeg/serial/stream.hpp"
#include "tensorkeg/serial/tensor.hpp"
#include "tensorkeg/typed.hpp"

using namespace keg;
using namespace keg::wire;

struct Base {
  int a;
  using KegFields = Fields<&Base::a>;
};
struct Derived : Base {
  int b;
};
struct Constant {
  const int a = 0;
};
struct Virtual {
  virtual ~Virtual() = default;
  using KegFields = Fields<>;
};
template <int>
struct Changed {
  int rate;
};
template <>
struct keg::History<Changed<0>> {
  static constexpr Renamed kRenamed[] = {{"lr", "rat"}};
};
template <>
struct keg::History<Changed<1>> {
  static constexpr std::string_view kRetired[] = {"rate"};
};
template <>
struct keg::History<Changed<2>> {
  using Previous = Base;
};
struct Shadowing : Base {
  int a;
  using KegFields = Fields<&Base::a, &Shadowing::a>;
};
using Handle = std::unique_ptr<int, void (*)(int*)>;

void refused(std::span<const std::byte> bytes, std::istream& stream, const std::mutex& mutex) {
  (void)encode(std::vector<float*>());                 // a pointer cannot be serialized
  (void)encode(mutex);                                 // this type has no encoding
  (void)encode(Derived());                             // inherits KegFields from its base
  (void)encode(std::vector<std::monostate>());         // the items of a sequence must hold data
  (void)encode<Tvm>("text");                           // a char array could mean text or bytes
  (void)encode<Tvm>(std::optional<int>());             // have no optional or variant
  (void)encode<Tvm>(__int128_t{});                     // have no 128-bit integers
  (void)encode<Plugin>(std::map<int, int>());          // has no maps or sets
  (void)encode<Plugin>(Tensor());                      // has no tensors
  (void)decode<Constant, Oxicode>(bytes);              // a const value or member cannot be decoded into
  (void)decode<const char*, Tvm>(bytes);               // only Plugin strings have a terminator
  (void)decode<std::span<const int>, Oxicode>(bytes);  // so a span cannot point at them
  (void)decode<std::string_view>(stream);              // a view cannot point into a stream
}

void refused_in_trees(std::span<const std::byte> bytes, Handle& handle) {
  (void)encode(std::unique_ptr<Virtual>());  // would lose the derived part
  decode_into(bytes, handle);                // a deleter of its own
  (void)load<std::string_view>(bytes);       // a view would outlive what it points into
  (void)to_value(Changed<0>());              // each of kRenamed must lead
  (void)to_value(Changed<1>());              // kRequired must name fields
  (void)to_value(Changed<2>());              // must be above that of its Previous
  (void)to_value(Shadowing());               // two fields or enumerators have the same name
}
