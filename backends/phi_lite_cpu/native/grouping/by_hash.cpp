// Few distinct keys in a wide range. Each thread numbers the keys of its part in a hash table of
// its own. Only the distinct keys are then sorted, and the numbers are replaced by groups.
#include "grouping/groups.hpp"

namespace phi {
namespace {

// A thread gives up at this many distinct keys. For 2^22 elements on an AMD EPYC, hashing took 0.55
// of the time of the sort with 100,000 of them, and 0.8 with 200,000.
constexpr int64_t kMostKeys = 1 << 17;
// It also gives up unless its keys occur this often on average.
constexpr int64_t kFewestRepeats = 8;
// From this many elements on it can tell that there will be too many keys. Fewer are just sorted.
constexpr int64_t kTrial = 4096;
// Random keys never need this many probes. Keys that are made to collide go to the sort.
constexpr int kMostProbes = 32;

// Numbers keys in the order in which they come.
class Dictionary {
 public:
  // The first key gets no slot. An empty slot holds its number, 0, so a lookup needs no test for
  // it.
  explicit Dictionary(Key first) : keys_{first} { resize(12); }

  const std::vector<Key>& keys() const { return keys_; }

  // Returns false if some key took too many probes.
  bool number(const Key* keys, int64_t n, uint32_t* numbers) {
    // The first loop has no branch, so that its cache misses overlap.
    uint16_t missed[kKeyBatch];
    int64_t misses = 0;
    const uint32_t* const slots = slots_.data();
    const Key* const known = keys_.data();
    const int bits = bits_;
    for (int64_t i = 0; i < n; ++i) {
      const uint32_t number = numbers[i] = slots[hash(keys[i], bits)];
      missed[misses] = i;
      misses += known[number] != keys[i];
    }
    for (int64_t at = 0; at < misses; ++at) {
      const Key key = keys[missed[at]];
      uint32_t* slot = find(key, kMostProbes);
      if (!slot) return false;
      if (!*slot && key != keys_[0]) {
        *slot = keys_.size();
        keys_.push_back(key);
      }
      numbers[missed[at]] = *slot;
    }
    if (keys_.size() > slots_.size() / 4) resize(bits_ + 1);
    return true;
  }

 private:
  static uint64_t hash(Key key, int bits) {
    key *= 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) * 0xd6e8feb86659fd93 >> (64 - bits);
  }

  // Returns the slot of the key, or the empty one where it belongs.
  uint32_t* find(Key key, int64_t probes) {
    for (uint64_t at = hash(key, bits_); probes-- > 0; at = (at + 1) & (slots_.size() - 1)) {
      if (!slots_[at] || keys_[slots_[at]] == key) return &slots_[at];
    }
    return nullptr;
  }

  void resize(int bits) {
    bits_ = bits;
    slots_.assign(size_t{1} << bits, 0);
    for (uint32_t i = 1; i < keys_.size(); ++i) *find(keys_[i], INT64_MAX) = i;
  }

  int bits_;
  std::vector<uint32_t> slots_;
  std::vector<Key> keys_;
};

// What one part holds, by the numbers of its dictionary.
struct Found {
  std::vector<Key> keys;
  std::vector<Tally> tallies;
};

// Writes the numbers to the inverse. It clears `suits` to make all threads give up.
Found number_part(const View& x, Range range, int64_t limit, const Groups& groups,
                  std::atomic<bool>& suits) {
  Dictionary dictionary(key_of(x.dtype, x.data + x.offset_of(range.begin)));
  std::vector<Tally> tallies;
  const bool is_done = for_keys(x, range, [&](const Key* keys, int64_t at, int64_t n) {
    uint32_t numbers[kKeyBatch];
    if (!suits.load(std::memory_order_relaxed) || !dictionary.number(keys, n, numbers))
      return false;
    const int64_t offset = at - range.begin, distinct = dictionary.keys().size();
    groups.write_inverse(at, numbers, n);
    if (groups.wants_tallies()) {
      tallies.resize(distinct);
      Tally::add(tallies.data(), numbers, n, offset);
    }
    // Among s draws from m keys, about s * s / (2 * m) are repeats.
    const bool is_hopeless =
        offset + n == kTrial && (kTrial - distinct) * 4 * limit < kTrial * kTrial;
    return distinct <= limit && !(is_hopeless && distinct > kTrial / 2);
  });
  if (is_done) return {dictionary.keys(), std::move(tallies)};
  suits = false;
  return {};
}

}  // namespace

bool group_by_hash(Call& call, const View& x, Groups& groups) {
  if (x.size() < kTrial) return false;
  const Parts parts(call, x.size(), 32);
  const int64_t limit = std::min(kMostKeys, parts.length() / kFewestRepeats);
  std::vector<Found> found(parts.count());
  std::atomic<bool> suits{true};
  parts.for_each([&](int64_t part, Range range) {
    found[part] = number_part(x, range, limit, groups, suits);
  });
  if (!suits) return false;

  std::vector<Key> keys;
  std::vector<int64_t> starts;
  for (const Found& one : found) {
    starts.push_back(keys.size());
    keys.insert(keys.end(), one.keys.begin(), one.keys.end());
  }
  const int64_t total = keys.size();
  Buffer<int64_t> group_of(total);
  Groups sorted;
  sorted.inverse = group_of.data();
  sorted.allocate = [&](Groups& sorted) { groups.set_count(sorted.count); };
  sorted.write_values = groups.write_values;
  group_by_sort(call, View(reinterpret_cast<const char*>(keys.data()), kKeyType, {total}), sorted);

  Tally::clear_totals(groups, {0, groups.count}, x.size() - 1);
  for (int64_t part = 0; part < parts.count(); ++part) {
    const int64_t* group = &group_of[starts[part]];
    for (const Tally& tally : found[part].tallies)
      tally.add_to(groups, *group++, parts.range(part));
  }
  if (int64_t* const inverse = groups.inverse) {
    parts.for_each([&](int64_t part, Range range) {
      const int64_t* const own = &group_of[starts[part]];
      for (int64_t at = range.begin; at < range.end; ++at) inverse[at] = own[inverse[at]];
    });
  }
  return true;
}

}  // namespace phi
