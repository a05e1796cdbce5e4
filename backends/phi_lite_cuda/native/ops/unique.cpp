// `unique`. The bits that vary in a row's columns are packed into a key of up to 64 bits, and the
// keys are numbered by a table or by a sort. A row that does not fit takes more rounds, in which a
// key starts with the row's number from the round before. They end once no two rows with the same
// number differ.
#include "arguments/unique.cuh"

#include "bitmask.hpp"
#include "copy.hpp"
#include "gather.hpp"
#include "ops/ops.hpp"
#include "sort.hpp"

namespace phi::cuda {
namespace {

constexpr int64_t kLoopingBlocks = 1024;  // These fill an H100, and each ends with atomics.
constexpr int64_t kSmallTable = 1 << 16;  // Visiting each entry takes no longer than a launch.

Program key_program(DType dtype) { return {"unique_keys.cu", dtype.size, device_type(dtype)}; }
Program group_program() { return {"unique_groups.cu"}; }

Programs unique_programs(DType dtype) {
  if (dtype.kind == Kind::kComplex) return {};
  const DType word{Kind::kUnsigned, 4};
  const Programs own{key_program(dtype), group_program(), sort_program(),
                     cast_program(word, kInt64)};
  return joined(joined(own, bitmask_programs(word)), take_rows_programs(dtype));
}

template <class Layout>
class Grouping {
 public:
  using Key = typename Layout::Index;

  // `rows` and `columns` are merged, and there is at least one row. `has_places` says whether
  // `write` will be asked for first rows or the inverse.
  Grouping(Launcher& gpu, LayoutKind layout_kind, const View& rows, const View& columns,
           bool has_places, bool has_counts)
      : gpu_(gpu),
        layout_kind_(layout_kind),
        rows_(rows),
        columns_(columns),
        size_(rows.size()),
        has_places_(has_places),
        has_counts_(has_counts),
        report_(gpu.workspace(kMaxFields * sizeof(Range))) {}

  // Returns the number of distinct rows.
  int64_t count() {
    while (true) {
      number_keys(next_fields());
      if (column_ == columns_.size() || count_ == size_) return count_;
      if (!earlier_.firsts) {
        earlier_.firsts = reinterpret_cast<i64*>(gpu_.workspace(2 * size_ * sizeof(i64)));
        earlier_.inverse = earlier_.firsts + size_;
      }
      write(earlier_);
      if (!skip_to_difference()) return count_;
    }
  }

  // Call this after `count`.
  void write(Groups out) {
    const uint64_t sign = uint64_t{rows_.dtype.kind == Kind::kSigned} << (8 * rows_.dtype.size - 1);
    out.base = field_.base - sign;
    out.shift = field_.shift;
    out.bytes = rows_.dtype.size;
    if (!table_.keys) {
      sorted_.out = out;
      sorted_.ranks = out.inverse ? spare_ : nullptr;
      launch_on_keys("number_runs", blocks_for(size_), sorted_);
      if (out.inverse)
        copy_into(gpu_, view_of(spare_, size_), kInt64, reinterpret_cast<char*>(out.inverse));
      return;
    }
    table_.out = out;
    launch_on_keys("number_entries", blocks_for(table_.entries), table_);
    if (out.inverse) launch_on_keys("look_up_ranks", row_blocks(), table_);
  }

 private:
  static View view_of(const Key* words, int64_t size) {
    return View(reinterpret_cast<const char*>(words), {Kind::kUnsigned, sizeof(Key)}, {size});
  }
  int64_t row_blocks() const { return blocks_for(size_, kThreads * kRowsAtOnce); }

  template <class Arguments>
  void launch_on_x(const char* name, int64_t blocks, const Arguments& arguments) {
    gpu_.launch({key_program(rows_.dtype).in(layout_kind_), name}, blocks, arguments);
  }
  template <class Arguments>
  void launch_on_keys(const char* name, int64_t blocks, const Arguments& arguments) {
    gpu_.launch({group_program().in(layout_kind_), name}, blocks, arguments);
  }

  // Returns memory that the next round may use again.
  char* scratch(int64_t bytes) {
    if (bytes > scratch_bytes_) scratch_ = gpu_.workspace(scratch_bytes_ = bytes);
    return scratch_;
  }

  Window<Layout> window(int64_t width) const {
    return {rows_.data, layout_of<Layout>(rows_), layout_of<Layout>(columns_), column_,
            axis_of<Key>(width)};
  }

  // Runs a kernel that fills `bytes` zeros at `report_`, waits, and copies them to `result`.
  template <class Arguments>
  void survey(const char* name, const Arguments& arguments, void* result, int64_t bytes) {
    gpu_.clear(report_, bytes);
    launch_on_x(name, std::min(row_blocks() * int64_t(arguments.window.width.size), kLoopingBlocks),
                arguments);
    Mailbox mailbox(gpu_);
    gpu_.copy_bytes(const_cast<i64*>(mailbox.open(int(bytes / sizeof(i64)))), report_, bytes);
    std::memcpy(result, const_cast<const i64*>(mailbox.receive_all()), bytes);
  }

  // Chooses the fields of the next key, sets `key_bits_`, and moves past the columns that it ends.
  PackKeysArguments<Layout> next_fields() {
    PackKeysArguments<Layout> keys{rows_.data, layout_of<Layout>(rows_), earlier_.inverse};
    key_bits_ = bit_width(count_ - 1);
    const int64_t width = std::min<int64_t>(columns_.size() - column_, kMaxFields);
    if (width == 0) return keys;
    Range ranges[kMaxFields];
    survey("measure_columns",
           MeasureArguments<Layout>{window(width), reinterpret_cast<Range*>(report_)}, ranges,
           width * sizeof(Range));
    for (const Range* range = ranges; range != ranges + width && key_bits_ < 64; ++range) {
      const u64 base = ~range->inverted_least;
      const int shift = range->varying ? __builtin_ctzll(range->varying) : 0;
      const int wanted = std::min(bit_width((range->greatest - base) >> shift), bits_left_);
      const int bits = std::min(wanted, 64 - key_bits_);
      const i64 offset = columns_.offset_of(column_) / rows_.dtype.size;
      field_ = {offset, base, shift + wanted - bits, bits};
      if (bits) keys.fields[keys.field_count++] = field_;
      key_bits_ += bits;
      bits_left_ = bits < wanted ? wanted - bits : 64;
      column_ += bits == wanted;
    }
    return keys;
  }

  void number_keys(PackKeysArguments<Layout> keys) {
    const bool has_table =
        key_bits_ < 32 && (int64_t{1} << key_bits_) <= std::max(4 * size_, kSmallTable);
    const View is_first = has_table ? fill_table(keys) : sort_keys(keys);
    Mailbox mailbox(gpu_);
    table_.bitmask = sorted_.bitmask = pack_mask(gpu_, is_first, const_cast<i64*>(mailbox.open()));
    count_ = mailbox.receive_sum();
  }

  // These two return a mask with a true element for each distinct key, in order.
  View fill_table(PackKeysArguments<Layout>& keys) {
    const int64_t entries = int64_t{1} << key_bits_, tables = has_counts_ ? 3 : 2;
    Key* distances = reinterpret_cast<Key*>(scratch((tables * entries + size_) * sizeof(Key)));
    Key* ranks = distances + (tables - 1) * entries;
    keys.low = ranks + entries;
    table_ = {keys.low, size_, entries, distances, has_counts_ ? distances + entries : nullptr,
              ranks};
    launch_on_x("pack_keys", row_blocks(), keys);
    gpu_.clear(distances, (ranks - distances) * sizeof(Key));
    launch_on_keys("tally", blocks_for(size_, kThreads * kTallyKeys), table_);
    return view_of(distances, entries);
  }

  // A key that is wider than the sort's is sorted by its low word, and then by its high word.
  View sort_keys(PackKeysArguments<Layout>& keys) {
    constexpr int kWordBits = 8 * sizeof(Key), kWholeDigits = kWordBits - kWordBits % kMaxDigitBits;
    const bool is_wide = key_bits_ > kWordBits;
    Sort<Layout> sort(gpu_, layout_kind_, size_, is_wide + has_places_);
    char* memory = scratch(sort.bytes() + size_);
    sort.use(memory);
    keys.low = sort.keys();
    keys.high = is_wide ? sort.column(0) : nullptr;
    keys.low_bits = !is_wide ? key_bits_ : std::max(kWholeDigits, key_bits_ - kWordBits);
    launch_on_x("pack_keys", row_blocks(), keys);
    sort.by_bits(keys.low_bits, {is_wide ? sort.columns()[0] : Column{}, Column{}});
    if (is_wide) {
      sort.swap_keys();
      sort.by_bits(key_bits_ - keys.low_bits, sort.columns());
    }
    table_.keys = nullptr;
    spare_ = sort.spare();
    sorted_ = {is_wide ? sort.column(0) : sort.keys(),
               is_wide ? sort.keys() : nullptr,
               sort.column(is_wide),
               size_,
               keys.low_bits,
               nullptr,
               reinterpret_cast<u8*>(memory + sort.bytes())};
    launch_on_keys("mark_runs", blocks_for(size_), sorted_);
    return View(memory + sort.bytes(), kBool, {size_});
  }

  // Moves on to the first column in which two rows of a group differ, and returns whether there is
  // one. The windows double, so the search reads few columns beyond that one.
  bool skip_to_difference() {
    for (int64_t most = kMaxFields; column_ < columns_.size(); most *= 2) {
      const int64_t width = std::min(most, columns_.size() - column_);
      i64 distance;
      survey("find_difference",
             FindDifferenceArguments<Layout>{window(width), earlier_.inverse, earlier_.firsts,
                                             reinterpret_cast<u64*>(report_)},
             &distance, sizeof distance);
      if (distance < width) bits_left_ = 64;
      column_ += width - std::max<i64>(distance, 0);
      if (distance > 0) return true;
    }
    return false;
  }

  Launcher& gpu_;
  LayoutKind layout_kind_;
  const View &rows_, &columns_;
  int64_t size_;
  bool has_places_, has_counts_;
  char *report_, *scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;
  // The first column that is not wholly in a key yet, and how many of its low bits are not.
  int64_t column_ = 0;
  int bits_left_ = 64;
  int key_bits_ = 0;
  Field field_{};  // The last one.
  Key* spare_ = nullptr;
  int64_t count_ = 1;
  Groups earlier_{};  // The result of the round before.
  TableArguments<Key> table_{};
  SortedKeysArguments<Key> sorted_{};
};

void unique(KernelCall& call) {
  require_counts(call, 1, 4);
  const DType dtype = call.input(0).dtype;
  const bool is_flat = call.attributes[0].type == Attribute::Type::kNone;
  const bool has_index = call.attributes[1].integer, has_inverse = call.attributes[2].integer;
  const bool has_counts = call.attributes[3].integer;
  require(dtype.kind != Kind::kComplex && (is_flat || call.input(0).rank() > 0),
          "x is complex, or has no axis 0.");
  Launcher gpu(call, [&] { return unique_programs(dtype); });
  const View x = gpu.input(0);
  const int rank = is_flat ? x.rank() : 1;
  const View rows = x.axes(0, rank).merged(), columns = x.axes(rank, x.rank()).merged();
  if (rows.size() >= kMaxSortedRows) throw OutOfMemory{8.0 * rows.size()};

  const bool gathers =
      columns.size() != 1 || (dtype.kind != Kind::kSigned && dtype.kind != Kind::kUnsigned);

  // Makes the results, which `write(groups)` fills, apart from values that must be gathered.
  const auto finish = [&](int64_t count, auto write) {
    Dims shape{count};
    shape.append(x.shape, rank, x.rank());
    char* values = gpu.result(0, shape, dtype);
    int slot = 0;
    const auto integers = [&](bool is_wanted, const Dims& sizes) {
      return reinterpret_cast<i64*>(is_wanted ? gpu.result(++slot, sizes, kInt64) : nullptr);
    };
    Groups groups{integers(has_index, {count}), integers(has_inverse, x.axes(0, rank).shape),
                  integers(has_counts, {count})};
    if (count == 0) return;
    if (!gathers) {
      groups.integers = values;
      return write(groups);
    }
    if (!has_index) groups.firsts = reinterpret_cast<i64*>(gpu.workspace(count * sizeof(i64)));
    write(groups);
    take_rows(gpu, x, 0, rank, groups.firsts, count, values);
  };
  if (rows.size() == 0) return finish(0, [](const Groups&) {});
  gpu.refuse_capture();
  const LayoutKind layout_kind = LayoutBounds{&rows, &columns}.add_count(x.size()).layout_kind();
  with_layout(layout_kind, [&](auto tag) {
    Grouping<typename decltype(tag)::Type> grouping(
        gpu, layout_kind, rows, columns, gathers || has_index || has_inverse, has_counts);
    finish(grouping.count(), [&](const Groups& groups) { grouping.write(groups); });
  });
}

}  // namespace

const Op kUnique{"unique", kernel_capsule<unique>, unique_programs};

}  // namespace phi::cuda
