// Targets for each file format, sharded folders, messages and channels, through the public API.

#include "support/files.hpp"

#include <algorithm>

#include "archive/endpoints.hpp"
#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/text.hpp"
#include "formats/keg/framing.hpp"
#include "formats/keg/specimen.hpp"
#include "formats/zip/contents.hpp"
#include "fuzz/targets.hpp"
#include "io/memory.hpp"
#include "io/shared_memory.hpp"
#include "io/socket.hpp"
#include "support/framed.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/channel.hpp"
#include "tensorkeg/message.hpp"
#include "tensorkeg/sharded.hpp"
#include "tensorkeg/writer.hpp"

namespace keg::fuzz {
namespace {

using namespace std::string_literals;
using test::v1::counting;

// Low, so that no input is slow by right, and any large allocation is a finding.
constexpr Limits kLimits{.max_entries = 5000, .max_header_bytes = 1 << 20, .max_inflated_bytes = 1 << 20};

/// Whether `call` ends without an Error.
bool works(const std::function<void()>& call) {
  try {
    call();
    return true;
  } catch (const Error&) {
    return false;
  }
}

Value tensors(bool changed = false) {
  return Map{{"w", test::v1::weights(changed).slice({{0, 4}}).clone()},
             {"zeros", Tensor::share(nullptr, "\0", DType::kI16, {2, 3, 20}, {{0, 0, 0}}).clone()},
             {"scalar", counting(DType::kF64, {}, 1)}};
}

ReadOptions reading(std::string format) {
  static const Value base = tensors();
  return {.format = std::move(format), .base = base, .threads = 1, .limits = kLimits};
}

void read_parts(const Archive& file, const Path& path, const Tensor& lazy) {
  std::vector<Slice> slices(lazy.shape().size(), {.start = 1});
  if (slices.size() > 1) slices[0] = {.step = -2};
  Tensor part;
  Tensor whole;
  const bool has_part = works([&] { part = read(lazy.slice(slices), {.threads = 1}).as_tensor(); });
  if (works([&] { whole = read(lazy, {.threads = 1}).as_tensor(); }) && has_part)
    require(part == whole.slice(slices), "a slice has the values of the whole");
  works([&] { static_cast<void>(file.map(path)); });
  static_cast<void>(storage_of(lazy));
}

void save_again(const Value& tree, const WriteOptions& options) {
  Bytes bytes;
  if (!works([&] { save(bytes, tree, options); })) return;
  const Value back = load(bytes, {.format = options.format, .threads = 1});
  require(options.format != "keg" || back == tree, "a .keg file gives back what was saved");
}

bool exercise(const Input& input, const std::string& format, std::size_t choice) {
  const ReadOptions options = reading(format);
  return works([&] {
    const Archive file = open(input, options);
    // These come first, since a .keg file answers them without parsing the rest.
    for (const Path& path : {Path{"w"}, Path{"many", 16}, Path{"list", 16}, Path{0, "0"}})
      works([&] { static_cast<void>(file.contains(path) && file.at(path).is_tensor()); });
    std::size_t leaves = 0;
    for_each_leaf(file.tree(), [&](const Path& path, const Value& leaf) {
      if (leaf.is_tensor() && leaves++ < 4) read_parts(file, path, leaf.as_tensor());
    });
    works([&] { file.verify(); });
    const Value tree = read(file.tree(), {.verify = false, .threads = 1});

    const auto formats = format_names();
    const std::string_view own = file.format();
    for (const std::string_view to : {own, formats[choice % formats.size()]}) {
      try {
        save_again(
            tree,
            {.format = std::string(to), .metadata = file.metadata(), .drop_unsupported = true, .threads = 1});
      } catch (const Error& error) {
        throw std::logic_error(fmt::format("what was saved as {} does not load: {}", to, error.what()));
      }
    }
  });
}

bool exercise(Data bytes, const std::string& format) {
  works([&] { static_cast<void>(open(bytes, reading(""))); });
  return exercise(bytes, format, bytes.size());
}

Bytes to_bytes(std::string_view text) { return {as_bytes(text).begin(), as_bytes(text).end()}; }

/// What the library writes in this format, of each tree and in each way that the format allows.
std::vector<Bytes> written(const std::string& format) {
  Value nested = test::v1::specimen();
  for (const char* large : {"two chunks", "weights", "tied", "dtypes"}) nested.as_map().erase(large);
  nested["tied"] = nested["w"] =
      counting(DType::kF32, {3, 4}, 0)
          .with_attributes({Framework::kTorch, true, {Device::kCuda, 1}, "", {{"k", "v"}}});
  nested["blocks"] = counting(DType::kQ4_0, {2, 32}, 0);
  nested["list"] = List(17, 1.5);
  for (int i = 0; i < 17; ++i) nested["many"][i] = i;

  const Value metadata = Map{{"text", "v"}, {"number", 3}, {"list", List{List{1, 2}, List{"a"}}}};
  const WriteOptions ways[] = {{},
                               {.metadata = metadata, .drop_unsupported = true},
                               {.compression = Compression::kAuto},
                               {.compression = Compression::kZstd},
                               {.base = tensors()}};
  std::vector<Bytes> seeds;
  for (const Value& tree : {Value(counting(DType::kI32, {2, 3}, 0)), tensors(true), nested}) {
    for (WriteOptions options : ways) {
      options.format = format;
      Bytes bytes;
      if (works([&] { save(bytes, tree, options); })) seeds.push_back(std::move(bytes));
    }
  }
  return seeds;
}

std::vector<Bytes> file_seeds(const std::string& format) {
  std::vector<Bytes> seeds = written(format);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(test::golden(""))) {
    if (!entry.is_regular_file() || entry.file_size() > 16 << 10) continue;
    works([&] {
      // From memory, where a step of a series cannot find its parent.
      const Bytes bytes = test::read_file(entry);
      const Archive file = open(bytes);
      if (file.format() == format && !read(file.tree()).is_null()) seeds.push_back(bytes);
    });
  }
  if (format == "keg") {
    Writer writer(seeds.emplace_back());
    for (const char* name : {"w", "x"}) writer.add(name, counting(DType::kU8, {5}, 0));
    writer.finish();
  }
  return seeds;
}

// The next two targets put sound framing and checksums around their input, so that no change is spent on
// those.

/// The input is a u16, that many bytes of tensor data, and the index.
bool keg_index(Data bytes) {
  if (bytes.size() < 2) return false;
  const std::size_t split = std::min<std::size_t>(load_number<std::uint16_t>(bytes.data()), bytes.size() - 2);
  return exercise(test::keg_file(bytes.subspan(2 + split), bytes.subspan(2, split)), "keg", bytes.size());
}

std::vector<Bytes> keg_index_seeds() {
  std::vector<Bytes> seeds;
  for (const Bytes& file : written("keg")) {
    const auto locator = formats::native::locate_index(*Input::Impl::open(file).reader);
    Bytes& seed =
        seeds.emplace_back(file.begin() + 30, file.begin() + locator.index_offset + locator.index_size);
    store_number<std::uint16_t>(seed.data(), locator.index_offset - 32);
  }
  return seeds;
}

/// The input is the pickle of a torch file with storages "0" to "3".
bool pickle(Data bytes) {
  std::vector<formats::zip::Member> members{{"x/data.pkl", std::string(as_text(bytes))}};
  for (int i = 0; i < 4; ++i)
    members.push_back({fmt::format("x/data/{}", i), std::string(800, static_cast<char>(i))});
  return exercise(test::zip_of(members), "torch", bytes.size());
}

std::vector<Bytes> pickle_seeds() {
  std::vector<Bytes> seeds{to_bytes("\x80\x04(cm\nThing\n)\x81}\x8c\x01zK\x01sb\x94h\x00\x8f(K\x01\x90t."s)};
  for (const Bytes& file : written("torch")) {
    const io::ReaderPtr reader = Input::Impl::open(file).reader;
    seeds.push_back(formats::zip::read_entry(*reader, formats::zip::Directory(*reader, {}).entries()[0], {}));
  }
  return seeds;
}

bool shard_index(Data bytes) {
  static const test::TempDir folder;
  if (folder.names().empty()) {
    save(folder / "a.safetensors", tensors(), {.durable = false});
    save(folder / "b.pt", Map{{"b", counting(DType::kU8, {3}, 0)}}, {.durable = false});
  }
  std::filesystem::remove(folder / "model.safetensors.index.json");
  test::write_file(folder / "model.safetensors.index.json", bytes);
  return exercise(folder.path(), "", bytes.size());
}

std::vector<Bytes> shard_index_seeds() {
  return {to_bytes(R"({"metadata": {"total_size": 1e3, "x": [null]}, "weight_map": {"w": "a.safetensors",
      "zeros": "a.safetensors", "scalar": "a.safetensors", "\u0062": "./b.pt"}})")};
}

/// The input takes the place of one file in a folder of torch.distributed.checkpoint.
Target in_dcp_folder(std::string name, const std::string& file) {
  const auto run = [file](Data bytes) {
    static const test::TempDir folder;
    for (const std::string own : {".metadata", "__0_0.distcp"}) {
      std::filesystem::remove(folder / own);
      const Bytes sound = test::read_file(test::golden("torch-dcp/" + own));
      test::write_file(folder / own, own == file ? bytes : Data(sound));
    }
    return exercise(folder.path(), "", bytes.size());
  };
  return {std::move(name), run,
          [file] { return std::vector<Bytes>{test::read_file(test::golden("torch-dcp/" + file))}; }};
}

/// The input is the only shard of a checkpoint.
bool shard(Data bytes) {
  static const test::TempDir folder;
  const std::string name = "shard-0-0123456789abcdef.keg";
  std::filesystem::remove(folder / name);
  test::write_file(folder / name, bytes);
  return works([&] { publish_shards(folder.path(), {name}, {.durable = false, .limits = kLimits}); }) &&
         exercise(folder.path(), "", bytes.size());
}

std::vector<Bytes> shard_seeds() {
  const test::TempDir folder;
  const std::vector<Piece> pieces{{{"w"}, counting(DType::kF32, {2, 4}, 0), {3, 4}, {0, 0}},
                                  {{"w"}, counting(DType::kF32, {1, 3}, 1), {3, 4}, {2, 0}},
                                  {{"w"}, counting(DType::kF32, {1, 1}, 2), {3, 4}, {2, 3}},
                                  {{"list", 0}, "text"},
                                  {{"list", 1}, counting(DType::kU4, {2}, 3)}};
  return {test::read_file(folder / save_shard(folder.path(), 0, pieces, {.durable = false}))};
}

/// The input is what `send_blocks` sends. What follows its lead is decoded too, cut into two buffers.
bool message(Data bytes) {
  constexpr std::size_t kLeadBytes = 16;
  if (bytes.size() < kLeadBytes) return false;
  const ReceiveOptions options{.max_bytes = 1 << 20, .read = reading("")};
  const Data whole = bytes.subspan(kLeadBytes);
  const std::size_t cut = codec::crc32c(whole) % (whole.size() + 1);
  const Bytes front(whole.begin(), whole.begin() + cut);
  const Data buffers[] = {front, whole.subspan(cut)};
  const bool decodes = works([&] {
    save_again(decode_message(buffers, {}, {.mmap = bytes.size() % 2 == 0, .limits = options.read.limits}),
               {.format = "keg"});
  });

  const auto receive = [&](std::span<std::byte> out) {
    if (out.size() > bytes.size()) throw Error(Code::kTruncated, "the sender has gone");
    std::ranges::copy(bytes.first(out.size()), out.begin());
    bytes = bytes.subspan(out.size());
  };
  return works([&] { save_again(receive_blocks(receive, options), {.format = "keg"}); }) && decodes;
}

std::vector<Bytes> message_seeds() {
  std::vector<Bytes> seeds;
  for (const Bytes& file : written("keg")) {
    for (const Compression compression : {Compression::kNone, Compression::kAuto}) {
      Bytes& seed = seeds.emplace_back();
      send_blocks(Message(load(file, reading("")), {.compression = compression}),
                  [&](Data block) { seed.insert(seed.end(), block.begin(), block.end()); });
    }
  }
  return seeds;
}

/// The input is a u16, that many bytes of a message in shared memory, and what comes through the socket.
bool channel(Data bytes) {
  if (bytes.size() < 2) return false;
  const std::size_t split = std::min<std::size_t>(load_number<std::uint16_t>(bytes.data()), bytes.size() - 2);
  const Data traffic = bytes.subspan(2 + split);
  io::Fd passed;
  const io::SharedMemory segment(2 * io::kAlignment + split, passed, "<segment>");
  std::ranges::copy(bytes.subspan(2, split), segment.bytes().begin() + io::kAlignment);

  const auto received = [&](const std::function<void(Channel&)>& receive) {
    segment.bytes()[0] = std::byte{1};  // the state "sent"
    const auto [near, far] = io::Socket::pair();
    const ChannelOptions options;
    std::uint64_t sent = 0;
    far.send({&traffic, 1}, {options.timeout, options.cancelled}, sent, passed.get());
    far.shutdown();
    Channel receiver(Descriptor{near.fd()});
    int good = 0;
    for (int i = 0; i < 3; ++i) good += works([&] { receive(receiver); }) ? 1 : 0;
    return good;
  };
  received([](Channel& from) { static_cast<void>(from.receive_frame(1 << 20)); });
  struct Typed {
    std::vector<float> w;
    std::int32_t step;
    Value rest;
  };
  const ReceiveOptions lenient{.max_bytes = 1 << 20, .read = {.limits = reading("").limits, .strict = false}};
  received([&](Channel& from) { static_cast<void>(from.receive<Typed>(lenient)); });
  received([&](Channel& from) { static_cast<void>(from.try_receive<Value>(lenient)); });
  return 0 < received([](Channel& from) {
           save_again(from.receive({.max_bytes = 1 << 20, .read = reading("")}), {.format = "keg"});
         });
}

std::vector<Bytes> channel_seeds() {
  std::vector<Bytes> seeds;
  for (const Bytes& file : written("keg")) {
    const Value tree = load(file, reading(""));
    const Message message(tree);
    Bytes shared(2 + message.size());
    message.copy_to(std::span(shared).subspan(2));
    Bytes& twice = seeds.emplace_back(shared);
    twice.insert(twice.end(), shared.begin() + 2, shared.end());

    Bytes notice = to_bytes("\x89KEGSHM\n");
    notice.resize(64);
    store_number<std::uint64_t>(&notice[8], message.size());
    notice[20] = std::byte{1};  // a descriptor comes with it
    store_number(&notice[60], codec::crc32c(std::span(notice).first(60)));
    store_number<std::uint16_t>(shared.data(), message.size());
    shared.insert(shared.end(), notice.begin(), notice.end());
    seeds.push_back(std::move(shared));
  }
  return seeds;
}

}  // namespace

Targets file_targets() {
  Targets targets{{"pickle", pickle, pickle_seeds},
                  {"keg-index", keg_index, keg_index_seeds},
                  {"shard-index", shard_index, shard_index_seeds},
                  {"shard", shard, shard_seeds},
                  in_dcp_folder("dcp-metadata", ".metadata"),
                  in_dcp_folder("dcp-data", "__0_0.distcp"),
                  {"message", message, message_seeds},
                  {"channel", channel, channel_seeds}};
  for (const std::string_view name : format_names()) {
    const std::string format(name);
    targets.push_back(
        {format, [=](Data bytes) { return exercise(bytes, format); }, [=] { return file_seeds(format); }});
  }
  return targets;
}

}  // namespace keg::fuzz
