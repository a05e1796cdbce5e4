// `Scatter::run` chooses among five algorithms: one block for a small call, fixed-point sums for
// narrow rows of floats, atomics where order cannot matter, a table of each cell's last row for
// "set", and otherwise a sort by cell. See kernels/scatter.cu.
#include "scatter.hpp"

#include "copy.hpp"
#include "sort.hpp"
#include "walk.hpp"

namespace phi::cuda {
namespace {

constexpr int64_t kOneBlockElements = 8192;  // The limit for `x` and for the updates.
constexpr int64_t kWideRowBytes = 64;
constexpr int64_t kCachedCells = 1 << 22;
constexpr int64_t kFewCells = 1 << 16;  // Visiting each of these takes no longer than a launch.
constexpr int64_t kMaxFixedPointRows = 1 << 27;  // This leaves each update 35 bits.

Program cells_program() { return {"cells.cu"}; }

// Returns the dtype that the kernels combine. A complex sum is a sum of each part, and a signed sum
// has the bits of an unsigned one, which cannot overflow.
DType combined_dtype(DType dtype, Reduce reduce) {
  if (reduce == Reduce::kAdd && dtype.kind == Kind::kComplex) return {Kind::kFloat, dtype.size / 2};
  if (reduce == Reduce::kAdd && dtype.kind == Kind::kSigned) return {Kind::kUnsigned, dtype.size};
  return dtype;
}

bool suits_fixed_point(DType combined, Reduce reduce) {
  return reduce == Reduce::kAdd && is_real_float(combined) && combined.size <= 4;
}

Program fixed_point_program(DType combined) {
  return {"fixed_point.cu", combined.size, device_type(combined)};
}

bool is_reducible(DType dtype, Reduce reduce) {
  if (reduce == Reduce::kMean) return is_real_float(dtype);
  if (reduce == Reduce::kAdd) return dtype.kind != Kind::kBool;
  return reduce == Reduce::kSet || dtype.kind != Kind::kComplex;
}

Program reduction_program(DType dtype, Reduce reduce) {
  static constexpr const char* kReductions[] = {"Last", "Add<PHI_OTHER>", "Min<PHI_OTHER>",
                                                "Max<PHI_OTHER>", "Add<PHI_OTHER>"};
  const DType combined = combined_dtype(dtype, reduce);
  return {"scatter.cu", combined.size, kReductions[int(reduce)],
          reduce == Reduce::kSet ? nullptr : device_type(combined)};
}

// Returns a merged view, with each complex element as two real ones if `dtype` is narrower.
View merged_as(const View& view, DType dtype) {
  View merged = view.merged();
  if (dtype.size == view.dtype.size) return merged;
  merged.dtype = dtype;
  merged.add_axis(2, dtype.size);
  return merged.merged();
}

// Gives `out` the values that it has before any update.
void initialise(Launcher& gpu, const View* x, const View& out) {
  char* data = const_cast<char*>(out.data);
  if (out.size() == 0) return;
  if (!x) return gpu.clear(data, out.size() * out.dtype.size);
  if (x->data != data) copy_into(gpu, *x, x->dtype, data);
}

// The sizes and layouts of one call.
struct Problem {
  Launcher& gpu;
  const View* x;
  const View& out;
  const Index& index;
  Reduce reduce;
  DType dtype;
  View x_elements, out_elements, updates;
  int64_t rows, cells, row_size;
  LayoutKind layout_kind;
};

template <class Layout>
class Scatter : Problem {
 public:
  using Key = typename Layout::Index;

  explicit Scatter(const Problem& problem) : Problem(problem) {}

  void run() {
    const bool is_in_place = x && x->data == out.data;
    const bool table_is_cheap = ceil_div(cells, 4) <= rows && cells <= kCachedCells;
    if constexpr (std::is_same_v<Layout, Narrow>) {
      const int64_t visited = is_in_place ? rows : std::max(rows, cells);
      if (rows <= kThreads && visited * row_size <= kOneBlockElements) return in_one_block();
      if (suits_fixed_point(dtype, reduce) && row_size <= thresholds.fixed_point_columns &&
          rows < kMaxFixedPointRows && (table_is_cheap || cells <= kFewCells)) {
        LayoutBounds inputs{&updates};
        index.add_to(inputs);
        return inputs.is_linear() ? in_fixed_point<Linear>("linear")
                                  : in_fixed_point<Narrow>("strided");
      }
    }
    // Atomics work on whole words. Narrower sums would retry a swap for each collision.
    const bool sums_words =
        reduce == Reduce::kAdd && dtype.kind == Kind::kUnsigned && dtype.size >= 4;
    const bool is_extreme = x && (reduce == Reduce::kMin || reduce == Reduce::kMax);
    const bool owns_words = dtype.size >= 4 || (out_elements.is_flat() && is_pack_aligned(out) &&
                                                out.size() * dtype.size % 4 == 0);
    if (sums_words || (is_extreme && owns_words)) return atomically();
    // A table with an entry for each cell saves copying `x` first, and gives each thread a run. It
    // pays if it is small compared with that copy, or if it fits in the cache and is not much
    // larger than the index.
    const bool has_wide_rows = row_size * dtype.size >= kWideRowBytes && !is_in_place;
    const bool has_table = (has_wide_rows || table_is_cheap) && !(x && is_transposed(*x));
    if (reduce == Reduce::kSet && has_table) return by_last_claim();
    by_sorting(has_table);
  }

 private:
  int pack_size() const {
    const int most = kPackBytes / dtype.size;
    return row_size % most == 0 && has_aligned_packs(out_elements, most) ? most : 1;
  }
  int64_t packs() const { return row_size / pack_size(); }

  KernelId reduction_kernel(const char* name, const char* variant = nullptr) const {
    return {reduction_program(out.dtype, reduce).in(layout_kind), name, variant};
  }
  KernelId run_kernel(const char* name) const {
    return reduction_kernel(name, pack_size() > 1 ? "packed" : "single");
  }

  Target<Layout> target() const {
    return {const_cast<char*>(out.data), x ? x->data : nullptr, layout_of<Layout>(out_elements),
            layout_of<Layout>(x_elements)};
  }

  Runs<Layout> runs(int64_t per_row, int64_t levels = 0, void* partial_sums = nullptr) const {
    const bool is_dense = updates.is_flat() && (per_row == row_size || is_pack_aligned(updates));
    return {target(),
            updates.data,
            partial_sums,
            rows,
            levels,
            cells,
            reduce == Reduce::kMean,
            is_dense,
            axis_of<Key>(per_row),
            layout_of<Layout>(updates)};
  }

  void in_one_block() {
    index.read_checked(gpu, [&](volatile i64* error) {
      gpu.launch(reduction_kernel("scatter_small"), 1,
                 ScatterSmallArguments{runs(row_size), index.template indexer<Layout>(error)});
    });
  }

  template <class Input>
  void in_fixed_point(const char* variant) {
    const int64_t elements = cells * row_size, scales_at = elements * sizeof(u64);
    const int64_t bytes = scales_at + cells * sizeof(u32), per_round = kThreads * kFixedPointItems;
    // With more rounds, a block adds more of a contended cell's updates in shared memory.
    const int rounds = int(std::clamp<int64_t>(updates.size() / (2048 * per_round), 1, 8));
    const int precision = 62 - bit_width(rows);
    const Program program = fixed_point_program(dtype);
    index.read_checked(gpu, [&](volatile i64* error) {
      char* memory = gpu.workspace(bytes);
      const FixedPointSums sums{reinterpret_cast<u32*>(memory + scales_at),
                                reinterpret_cast<u64*>(memory), precision, rounds,
                                axis_of<u32>(row_size)};
      FixedPointArguments<Input> arguments{sums, updates.data, layout_of<Input>(updates),
                                           index.template indexer<Input>(error)};
      gpu.clear(memory, bytes);
      gpu.launch({program, "find_scales", variant}, blocks_for(rows, per_round), arguments);
      arguments.indexer.error = nullptr;
      gpu.launch({program, "add_scaled", variant}, blocks_for(updates.size(), per_round * rounds),
                 arguments);
      gpu.launch({program, "round_sums"}, blocks_for(elements), RoundSumsArguments{sums, target()});
    });
  }

  void atomically() {
    index.read_checked(gpu, [&](volatile i64* error) {
      initialise(gpu, x, out);
      gpu.launch(reduction_kernel("scatter_atomically"), blocks_for(updates.size()),
                 ScatterAtomicallyArguments<Layout>{
                     const_cast<char*>(out.data), updates.data, axis_of<Key>(row_size),
                     layout_of<Layout>(updates), layout_of<Layout>(out_elements),
                     index.template indexer<Layout>(error)});
    });
  }

  void by_last_claim() {
    index.read_checked(gpu, [&](volatile i64* error) {
      Key* table = reinterpret_cast<Key*>(gpu.workspace(cells * sizeof(Key)));
      gpu.clear(table, cells * sizeof(Key));
      gpu.launch({cells_program().in(layout_kind), "claim_cells"}, blocks_for(rows),
                 ClaimCellsArguments<Layout>{table, index.template indexer<Layout>(error)});
      gpu.launch(run_kernel("merge_cells"), blocks_for(cells * packs()),
                 RunsArguments<Layout>{{}, runs(packs()), table, 0});
    });
  }

  void by_sorting(bool has_table) {
    // Levels go up until the top one has few enough groups for a thread to add them up.
    const int row_bits = bit_width(rows);
    const int levels = reduce == Reduce::kSet ? 0 : std::max(row_bits - kLevelBits, 0) / kLevelBits;
    int64_t groups = 0;
    for (int level = 1; level <= levels; ++level) groups += rows >> kLevelBits * level;
    Sort<Layout> sort(gpu, layout_kind, rows, 1, has_table ? cells : 0);
    const int64_t sum_bytes = Dims{groups, row_size, std::max(dtype.size, 4)}.product();
    const double bytes = double(sort.bytes()) + double(sum_bytes);
    if (bytes >= 0x1p56) throw OutOfMemory{bytes};

    index.read_checked(gpu, [&](volatile i64* error) {
      char* memory = gpu.workspace(sort.bytes() + sum_bytes);
      if (!has_table) initialise(gpu, x, out);
      sort.use(memory);
      sort.by_cell(index, cells, error, {});
      const Sorted<Key> sorted{sort.keys(), sort.column(0)};
      const Runs<Layout> sorted_runs = runs(packs(), levels, memory + sort.bytes());
      for (int level = 1; level <= std::max(levels, int(has_table)); ++level) {
        Key* table = level == 1 ? sort.table() : nullptr;
        const int64_t items = std::max((rows >> kLevelBits * level) * packs(), table ? rows : 0);
        gpu.launch(run_kernel("sum_groups"), blocks_for(items),
                   RunsArguments<Layout>{sorted, sorted_runs, table, level});
      }
      gpu.launch(run_kernel(has_table ? "merge_cells" : "apply_runs"),
                 blocks_for((has_table ? cells : rows) * packs()),
                 RunsArguments<Layout>{sorted, sorted_runs, sort.table(), 0});
    });
  }
};

}  // namespace

Programs scatter_programs(DType dtype, Reduce reduce) {
  if (!is_reducible(dtype, reduce)) return {};
  Programs programs{reduction_program(dtype, reduce), sort_program(), copy_program(dtype.size),
                    bad_index_program()};
  if (reduce == Reduce::kSet) programs.push_back(cells_program());
  if (const DType combined = combined_dtype(dtype, reduce); suits_fixed_point(combined, reduce)) {
    programs.push_back(fixed_point_program(combined));
  }
  return programs;
}

void scatter(Launcher& gpu, const View* x, Index& index, const View& updates, Reduce reduce,
             const View& out) {
  require(updates.dtype == out.dtype && is_reducible(out.dtype, reduce),
          "the dtypes do not suit the reduction.");
  if (out.size() == 0 || index.rows() == 0) {
    index.check(gpu);
    return initialise(gpu, x, out);
  }
  const DType dtype = combined_dtype(out.dtype, reduce);
  const View cells(nullptr, kByte, out.axes(0, index.indexed_rank()).shape);
  index.set_target(cells);
  Problem problem{gpu,
                  x,
                  out,
                  index,
                  reduce,
                  dtype,
                  merged_as(x ? *x : out, dtype),
                  merged_as(out, dtype),
                  merged_as(updates.broadcast_to(index.gathered_shape()), dtype),
                  index.rows(),
                  cells.size(),
                  0,
                  LayoutKind::kNarrow};
  if (problem.updates.size() == INT64_MAX) throw OutOfMemory{0x1p63};
  problem.row_size = problem.out_elements.size() / problem.cells;
  LayoutBounds layout_bounds{&problem.x_elements, &problem.out_elements, &problem.updates};
  index.add_to(layout_bounds);
  problem.layout_kind = layout_bounds.layout_kind();
  with_layout(problem.layout_kind,
              [&](auto tag) { Scatter<typename decltype(tag)::Type>(problem).run(); });
}

}  // namespace phi::cuda
