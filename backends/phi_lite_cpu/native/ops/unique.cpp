// unique. The algorithms are in grouping/.
#include "grouping/groups.hpp"
#include "ops/ops.hpp"

namespace phi {
namespace {

// Values are made from keys, which lose the sign of a zero and the bits of a NaN or a true byte.
// This gives the value with such a key, if there is one, the bits of its first occurrence.
void restore_bits(Call& call, const View& x, const Groups& groups, Key key) {
  const auto value = [&](int64_t group) { return groups.values + group * x.dtype.size; };
  int64_t group = 0;
  for (int64_t end = groups.count; end - group > 1;) {
    const int64_t middle = group + (end - group) / 2;
    (key_of(x.dtype, value(middle)) <= key ? group : end) = middle;
  }
  if (key_of(x.dtype, value(group)) != key) return;
  const Parts parts(call, x.size(), x.dtype.size);
  std::vector<int64_t> found(parts.count(), x.size() - 1);
  std::atomic<int64_t> some_part{parts.count()};  // Parts after it need not go on.
  parts.for_each([&](int64_t part, Range range) {
    for_keys(x, range, [&](const Key* keys, int64_t at, int64_t n) {
      const int64_t i = std::find(keys, keys + n, key) - keys;
      if (i == n) return part < some_part.load(std::memory_order_relaxed);
      found[part] = at + i;
      if (part < some_part) some_part = part;
      return false;
    });
  });
  const int64_t first = *std::min_element(found.begin(), found.end());
  std::memcpy(value(group), x.data + x.offset_of(first), x.dtype.size);
}

// Turns the tallies of an array of shape `stored` into those of its broadcast to `shape`.
void add_repeats(const Dims& stored, const Dims& shape, const Groups& groups) {
  View corner(nullptr, kByte, shape);  // Its offsets are row-major positions in `shape`.
  corner.shape = stored;
  const int64_t repeats = shape.product() / stored.product();
  for (int64_t group = 0; group < groups.count; ++group) {
    if (groups.wants_first) groups.first[group] = corner.offset_of(groups.first[group]);
    if (groups.wants_counts) groups.counts[group] *= repeats;
  }
}

void unique(Call& call, const View& x, std::optional<int64_t> axis, bool return_index,
            bool return_inverse, bool return_counts) {
  require(!axis || (*axis == 0 && x.rank() > 0), "axis must be None or 0.");
  const Dims places = axis ? Dims{x.shape[0]} : x.shape;
  const int inverse_slot = 1 + return_index, counts_slot = inverse_slot + return_inverse;

  Groups groups;
  if (return_inverse) groups.inverse = call.allocate_int64(inverse_slot, places);
  groups.wants_first = return_index;
  groups.wants_counts = return_counts;
  groups.allocate = [&](Groups& groups) {
    Dims shape{groups.count};
    if (axis) shape.append(x.shape, 1, x.rank());
    groups.values = call.allocate(0, shape, x.dtype);
    if (return_index) groups.first = call.allocate_int64(1, {groups.count});
    if (return_counts) groups.counts = call.allocate_int64(counts_slot, {groups.count});
  };

  if (places.product() == 0) return groups.set_count(0);
  // A broadcast input may be far larger than memory, and only an inverse needs all of it read.
  View stored = return_inverse ? x : x.without_repeats(axis ? 1 : x.rank());
  if (axis && x.shape.product(1, x.rank()) != 1) {
    if (x.size() == 0 && !return_inverse) stored.shape[0] = 1;  // Empty rows are all equal.
    group_rows(call, stored, groups);
    if (stored.shape[0] < x.shape[0]) add_repeats({stored.shape[0]}, places, groups);
    return;
  }
  groups.write_values = [&](int64_t group, const Key* keys, int64_t n) {
    from_keys(x.dtype, keys, n, groups.values + group * x.dtype.size, x.dtype.size);
  };
  const View elements = stored.merged();
  group(call, elements, groups);
  for (Key key : shared_keys(x.dtype)) restore_bits(call, elements, groups, key);
  if (stored.size() < x.size()) add_repeats(stored.shape, x.shape, groups);
}

}  // namespace

PHI_KERNEL(unique);

}  // namespace phi
