// Hands out parts of a range of numbers by best fit, and merges those that come back.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace phi {

class FreeRanges {
 public:
  explicit FreeRanges(size_t size) { add_free(0, size); }

  // Returns the start of a part of `size`, which is not 0.
  std::optional<size_t> take(size_t size) {
    const auto best = free_.lower_bound({size, 0});
    if (best == free_.end()) return std::nullopt;
    const auto [room, start] = *best;
    free_.erase(best);
    parts_[start] = {size, true};
    if (room > size) add_free(start + size, room - size);
    return start;
  }

  // Returns the size of the taken part that begins at `start`, or 0 if there is none.
  size_t size_at(size_t start) const {
    const auto found = parts_.find(start);
    return found != parts_.end() && found->second.is_taken ? found->second.size : 0;
  }

  // Returns the part's size.
  size_t give_back(size_t start) {
    auto first = parts_.find(start), end = std::next(first);
    const size_t own = first->second.size;
    if (first != parts_.begin() && !std::prev(first)->second.is_taken) --first;
    if (end != parts_.end() && !end->second.is_taken) ++end;
    size_t size = 0;
    for (start = first->first; first != end; first = parts_.erase(first)) {
      free_.erase({first->second.size, first->first});
      size += first->second.size;
    }
    add_free(start, size);
    return own;
  }

  // Calls `visit(start, size)` for each free part of at least `least`.
  template <class Visit>
  void for_free(size_t least, Visit visit) const {
    for (auto part = free_.lower_bound({least, 0}); part != free_.end(); ++part) {
      visit(part->second, part->first);
    }
  }

 private:
  struct Part {
    size_t size;
    bool is_taken;
  };

  void add_free(size_t start, size_t size) {
    parts_[start] = {size, false};
    free_.insert({size, start});
  }

  std::map<size_t, Part> parts_;              // By start. They cover the whole range.
  std::set<std::pair<size_t, size_t>> free_;  // The size and the start of each free part.
};

}  // namespace phi
