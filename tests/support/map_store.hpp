#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <mutex>

#include "tensorkeg/store.hpp"
#include "tensorkeg/value.hpp"

namespace keg::test {

/// A store in memory, with no conditional writes.
class MapStore final : public Store {
 public:
  std::shared_ptr<Source> open(const std::string& key) override {
    before_each();
    const std::lock_guard lock(mutex_);
    return objects.contains(key) ? std::make_shared<Object>(*this, objects[key]) : nullptr;
  }
  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& /*options*/) override {
    return std::make_unique<Pending>(*this, key);
  }
  std::vector<Entry> list(const std::string& folder) override {
    before_each();
    const std::lock_guard lock(mutex_);
    std::vector<Entry> entries;
    for (const auto& [key, bytes] : objects) {
      if (!key.starts_with(folder + "/")) continue;
      const std::string rest = key.substr(folder.size() + 1);
      const Entry entry{rest.substr(0, rest.find('/')), rest.find('/') != std::string::npos};
      if (entries.empty() || entries.back().name != entry.name) entries.push_back(entry);
    }
    return entries;
  }
  void remove(const std::string& key) override {
    before_change(key);
    const std::lock_guard lock(mutex_);
    objects.erase(key);
  }

  std::map<std::string, Bytes> objects;
  /// Before each read and listing, and before an object is put or removed.
  std::function<void()> before_each = [] {};
  std::function<void(const std::string& key)> before_change = [](const std::string&) {};

 private:
  struct Object final : Source {
    Object(MapStore& store, Bytes bytes) : store(store), bytes(std::move(bytes)) {}
    std::uint64_t size() override { return bytes.size(); }
    [[nodiscard]] bool is_thread_safe() const override { return true; }
    void read(std::uint64_t offset, std::span<std::byte> out) override {
      store.before_each();
      std::memcpy(out.data(), &bytes[offset], out.size());
    }
    MapStore& store;
    Bytes bytes;
  };
  struct Pending final : Upload {
    Pending(MapStore& store, std::string key) : store(store), key(std::move(key)) {}
    void write(std::span<const std::byte> more) override {
      bytes.insert(bytes.end(), more.begin(), more.end());
    }
    void commit() override {
      store.before_change(key);
      const std::lock_guard lock(store.mutex_);
      store.objects[key] = bytes;
    }
    MapStore& store;
    std::string key;
    Bytes bytes;
  };

  std::mutex mutex_;
};

}  // namespace keg::test
