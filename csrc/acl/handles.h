// What the C API's opaque pointers stand for.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "acl/status.h"
#include "runtime/runtime.h"

namespace softnpu::acl {

// Throws unless this thread has chosen a device, or PyTorch has for it.
int chosen_device();
// A stream of PyTorch's or of the C API's; for null, the chosen device's default stream.
Stream& stream_of(aclrtStream handle);
// The allocation that holds all these bytes; null for ordinary host memory. Throws for a device
// address that is not allocated.
Block* block_holding(const void* address, std::size_t bytes, const char* name);

void* new_handle();

// A handle is a number that is never used again, so a stale one cannot name a new object.
template <typename T>
class Handles {
 public:
  static void* add(T object) {
    const std::lock_guard lock(table().mutex);
    return table()
        .objects.emplace(new_handle(), std::make_shared<T>(std::move(object)))
        .first->first;
  }
  static std::shared_ptr<T> get(const void* handle, const char* name) {
    return find(handle, name, false);
  }
  static std::shared_ptr<T> take(const void* handle, const char* name) {
    return find(handle, name, true);
  }

 private:
  struct Table {
    std::mutex mutex;
    std::unordered_map<void*, std::shared_ptr<T>> objects;
  };

  static Table& table() {
    static auto* instance = new Table;  // Never destroyed: clients call from their destructors.
    return *instance;
  }

  static std::shared_ptr<T> find(const void* handle, const char* name, bool erase) {
    const std::lock_guard lock(table().mutex);
    const auto found = table().objects.find(const_cast<void*>(handle));
    require(found != table().objects.end(), ACL_ERROR_RT_INVALID_HANDLE, name,
            handle == nullptr ? " is null." : " was destroyed, or never created.");
    std::shared_ptr<T> object = found->second;
    if (erase) table().objects.erase(found);
    return object;
  }
};

}  // namespace softnpu::acl
