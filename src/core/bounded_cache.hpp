#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

namespace ewaldine {

/// A thread-safe cache of immutable values. It is cleared when it reaches its capacity.
template <class Key, class Value>
class BoundedCache {
public:
    explicit BoundedCache(std::size_t capacity) : capacity_(capacity) {}

    /// Returns the value for `key`, constructing it from `arguments` on a cache miss.
    template <class... Arguments>
    std::shared_ptr<const Value> get(const Key& key, const Arguments&... arguments) {
        const std::scoped_lock lock(mutex_);
        if (const auto found = values_.find(key); found != values_.end()) return found->second;
        if (values_.size() >= capacity_) values_.clear();
        return values_.emplace(key, std::make_shared<const Value>(arguments...)).first->second;
    }

private:
    std::size_t capacity_;
    std::mutex mutex_;
    std::map<Key, std::shared_ptr<const Value>> values_;
};

}  // namespace ewaldine
