// Rows. The columns are cut to the bits in which they vary, and packed into one key.
//
// If they do not fit, grouping takes several rounds. The key of each round starts with the row's
// group from the last, and goes on with as many further bits as fit. Rounds end when every row is
// alone in its group, and skip the columns that split no group.
#include "access/rows.hpp"

#include "access/copy.hpp"
#include "grouping/groups.hpp"

namespace phi {
namespace {

// Columns are measured and compared this many at a time, which bounds the work of a round.
constexpr int64_t kWindow = 64;

// The low `bits` bits of `(key - low) >> shift` in one column.
struct Field {
  int64_t offset;  // In bytes, from the start of a row.
  Key low;
  int shift, bits;
};

void take_rows(Call& call, const View& x, const int64_t* positions, int64_t count, char* to) {
  const Rows rows(call, x, 1, count, to);
  const int64_t stride = rows.source().strides[0];
  for_ranges(call, rows.work(kCacheLine), [&](Range range) {
    int64_t offsets[kOffsetBatch];
    for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
      const int64_t n = std::min(kOffsetBatch, range.end - at);
      for (int64_t i = 0; i < n; ++i) offsets[i] = positions[at + i] * stride;
      rows.take(offsets, n, to + at * rows.bytes());
    }
  });
}

class RowGrouping {
 public:
  RowGrouping(Call& call, const View& x, Groups& groups)
      : call_(call),
        x_(x),
        row_(x.axes(1, x.rank()).merged()),
        stride_(x.strides[0]),
        n_(x.shape[0]),
        groups_(groups),
        keys_(n_) {}

  void run() {
    const int64_t columns = row_.size();
    for (int64_t begin = 0; begin < columns && count_ < n_; begin += kWindow) {
      const Range window{begin, std::min(begin + kWindow, columns)};
      if (!splits_a_group(window)) continue;
      const std::vector<Field> measured = measure(window);
      std::vector<Field> left;
      std::copy_if(measured.rbegin(), measured.rend(), std::back_inserter(left),
                   [](const Field& field) { return field.bits > 0; });
      while (!left.empty()) {
        pack(take_fields(left));
        if (left.empty() && window.end == columns) {
          const bool keys_hold_rows = !ids_ && begin == 0 && shared_keys(x_.dtype).empty();
          return finish(keys_hold_rows ? &measured : nullptr);
        }
        refine();
        if (count_ == n_ || !splits_a_group(window)) break;
      }
    }
    pack({});  // The groups so far are final, and as keys they need only a table.
    finish(nullptr);
  }

 private:
  // Runs the last round. Given the `columns` that the keys hold in full, it unpacks the values from
  // the keys, which spares finding and fetching the first row of each group.
  void finish(const std::vector<Field>* columns) {
    Groups last = groups_;
    last.wants_first |= !columns;
    last.allocate = [&](Groups& found) {
      groups_.set_count(found.count);
      found.counts = groups_.counts;
      found.first = groups_.wants_first || columns ? groups_.first : first_.reserve(found.count);
    };
    if (columns) {
      last.write_values = [&](int64_t group, const Key* keys, int64_t n) {
        for (int64_t at = 0; at < n; at += kKeyBatch) {
          unpack(*columns, keys + at, std::min(kKeyBatch, n - at), group + at);
        }
      };
    }
    group(call_, packed(), last);
    if (!columns && x_.size() > 0) take_rows(call_, x_, last.first, last.count, groups_.values);
  }

  void unpack(const std::vector<Field>& columns, const Key* keys, int64_t n, int64_t group) const {
    const int64_t width = columns.size(), size = x_.dtype.size;
    Key column[kKeyBatch];
    for (int64_t at = width - 1, below = 0; at >= 0; below += columns[at--].bits) {
      const Field field = columns[at];
      const Key mask = field.bits ? ~Key{0} >> (64 - field.bits) : 0;
      for (int64_t i = 0; i < n; ++i) {  // `below` is 64 only where the mask is 0.
        column[i] = field.low + ((keys[i] >> below % 64 & mask) << field.shift);
      }
      from_keys(x_.dtype, column, n, groups_.values + (group * width + at) * size, width * size);
    }
  }

  View packed() const { return View(reinterpret_cast<const char*>(keys_.data()), kKeyType, {n_}); }

  void read_column(int64_t offset, int64_t first, int64_t n, Key* to) const {
    to_keys(row_.dtype, row_.data + first * stride_ + offset, stride_, n, to);
  }

  // Returns whether some row differs from the first of its group in these columns.
  bool splits_a_group(Range window) const {
    const int64_t width = window.end - window.begin, size = row_.dtype.size;
    const auto read = [&](int64_t row, char* buffer) -> const char* {
      if (row_.is_flat()) return row_.data + row * stride_ + window.begin * size;
      copy_range(row_, window.begin, width, buffer, row * stride_);
      return buffer;
    };
    const auto are_equal = [&](int64_t a, int64_t b) {
      alignas(Key) char buffers[2][kWindow * sizeof(Key)];
      const char *one = read(a, buffers[0]), *other = read(b, buffers[1]);
      if (!std::memcmp(one, other, width * size)) return true;
      Key keys[2][kWindow];
      to_keys(row_.dtype, one, size, width, keys[0]);
      to_keys(row_.dtype, other, size, width, keys[1]);
      return std::equal(keys[0], keys[0] + width, keys[1]);
    };
    std::atomic<bool> splits{false};
    for_ranges(call_, {n_, n_ * (64.0 + width * size)}, [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        if (splits.load(std::memory_order_relaxed)) return;
        const int64_t first = ids_ ? first_[ids_[row]] : 0;
        if (first != row && !are_equal(first, row)) splits = true;
      }
    });
    return splits;
  }

  // Returns a field for each column. That of a constant one has no bits.
  std::vector<Field> measure(Range window) const {
    const int64_t width = window.end - window.begin;
    const Parts parts(call_, n_, 8.0 * width);
    std::vector<Bounds> found(parts.count() * width);
    parts.for_each([&](int64_t part, Range range) {
      Key keys[kKeyBatch];
      for (int64_t at = range.begin; at < range.end; at += kKeyBatch) {
        const int64_t n = std::min(kKeyBatch, range.end - at);
        for (int64_t i = 0; i < width; ++i) {
          read_column(row_.offset_of(window.begin + i), at, n, keys);
          found[part * width + i].add(keys, n);
        }
      }
    });
    std::vector<Field> fields;
    for (int64_t i = 0; i < width; ++i) {
      Bounds& bounds = found[i];
      for (int64_t part = 1; part < parts.count(); ++part) bounds.add(found[part * width + i]);
      fields.push_back({row_.offset_of(window.begin + i), bounds.low, bounds.shift(),
                        bit_width(bounds.largest_offset())});
    }
    return fields;
  }

  // Removes what fits one key from the back of `fields`. The low bits of a field may stay.
  std::vector<Field> take_fields(std::vector<Field>& fields) const {
    std::vector<Field> taken;
    for (int room = 64 - bit_width(count_ - 1); room > 0 && !fields.empty();) {
      Field& rest = fields.back();
      const int bits = std::min(room, rest.bits);
      room -= bits;
      rest.bits -= bits;
      taken.push_back({rest.offset, rest.low, rest.shift + rest.bits, bits});
      if (!rest.bits) fields.pop_back();
    }
    return taken;
  }

  void pack(const std::vector<Field>& fields) {
    for_ranges(call_, {n_, n_ * (16 + 8.0 * fields.size()), kKeyBatch}, [&](Range range) {
      Key column[kKeyBatch];
      for (int64_t at = range.begin; at < range.end; at += kKeyBatch) {
        const int64_t n = std::min(kKeyBatch, range.end - at);
        Key* const keys = &keys_[at];
        ids_ ? std::copy_n(ids_ + at, n, keys) : std::fill_n(keys, n, 0);
        for (const auto [offset, low, shift, bits] : fields) {
          read_column(offset, at, n, column);
          const Key mask = ~Key{0} >> (64 - bits);
          for (int64_t i = 0; i < n; ++i) {  // Two shifts, since one by 64 is undefined.
            keys[i] = keys[i] << (bits - 1) << 1 | ((column[i] - low) >> shift & mask);
          }
        }
      }
    });
  }

  void refine() {
    Groups groups;
    groups.inverse = ids_ = groups_.inverse ? groups_.inverse : id_storage_.reserve(n_);
    groups.wants_first = true;
    groups.allocate = [&](Groups& found) { found.first = first_.reserve(found.count); };
    group(call_, packed(), groups);
    count_ = groups.count;
  }

  Call& call_;
  const View& x_;
  const View row_;
  const int64_t stride_, n_;
  Groups& groups_;
  Buffer<Key> keys_;
  // The groups so far. Before the first round, `ids_` is null and all rows are in one group.
  int64_t count_ = 1;
  int64_t* ids_ = nullptr;
  Buffer<int64_t> id_storage_, first_;
};

}  // namespace

void group_rows(Call& call, const View& x, Groups& groups) { RowGrouping(call, x, groups).run(); }

}  // namespace phi
