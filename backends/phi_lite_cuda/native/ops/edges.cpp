// `gather_reduce`, `gather_dot` and `segment_softmax`.
#include <optional>

#include "copy.hpp"
#include "ops/ops.hpp"
#include "reduce_by_key.hpp"
#include "scatter.hpp"
#include "walk.hpp"

namespace phi::cuda {
namespace {

constexpr int64_t kEnoughWarps = 8192;  // About as many as an H100 runs at once.
// On an H200, packs that need not be aligned tied with single elements in rows of 17, and were up
// to 1.7 times as fast in rows of 47.
constexpr int64_t kMinLooseRow = 24;
// Strips of one cache line keep more of `x` in L2. On an H100 they were 10 to 25% faster than whole
// rows for 500,000 rows or fewer, and on an H200 they were 10% slower for 5 million.
constexpr int kLineLanes = 128 / kPackBytes;
constexpr int64_t kMaxCachedRows = 1 << 20;
// A softmax keeps a row of totals for each slot. If most slots are empty and those rows would take
// more than this, it keeps one for each edge instead, and finds it by a search of the sorted ids.
constexpr int64_t kSmallTotalsBytes = 16 << 20;

Program program_for(const char* file, DType dtype, const char* reducer = nullptr) {
  return {file, dtype.size, reducer, device_type(dtype)};
}
Program reduce_program(DType dtype, Reduce reduce) {
  const char* extreme = reduce == Reduce::kMin ? "Least" : "Greatest";
  const bool adds = reduce == Reduce::kAdd || reduce == Reduce::kMean;
  return program_for("gather_reduce.cu", dtype, adds ? "Sum" : extreme);
}
Program dot_program(DType dtype) { return program_for("gather_dot.cu", dtype); }
Program softmax_program(DType dtype) { return program_for("segment_softmax.cu", dtype); }

Programs reduce_programs(DType dtype, std::initializer_list<Reduce> reductions) {
  if (!is_real_float(dtype)) return {};
  Programs programs{sort_program(), copy_program(dtype.size), bad_index_program()};
  for (Reduce reduce : reductions) programs.push_back(reduce_program(dtype, reduce));
  return programs;
}
Programs all_reduce_programs(DType dtype) {
  return reduce_programs(dtype, {Reduce::kAdd, Reduce::kMin, Reduce::kMax});
}
Programs dot_programs(DType dtype) {
  if (!is_real_float(dtype)) return {};
  return {dot_program(dtype), copy_program(dtype.size), bad_index_program()};
}
Programs softmax_programs(DType dtype) {
  if (!is_real_float(dtype)) return {};
  return {softmax_program(dtype), sort_program(), bad_index_program()};
}

int accumulator_size(DType dtype) { return std::max(dtype.size, 4); }

// Returns an array whose rows are to be gathered, or a copy if that makes the reads contiguous.
View gathered(Launcher& gpu, const View& x, int64_t edges) {
  return x.shape[0] <= edges && x.size() > 0 && is_transposed(x) ? contiguous_copy(gpu, x) : x;
}

// Makes the rows of an index into keys for the sort, and adds its layouts.
void prepare_targets(Index& targets, int64_t slots, LayoutBounds& layout_bounds) {
  targets.set_target(View(nullptr, kByte, {slots}));
  targets.add_to(layout_bounds.add_count(slots));
}

void gather_reduce(KernelCall& call) {
  require_counts(call, call.input_count > 3 ? 4 : 3, 3);
  const View &given = call.input(0), &source_ids = call.input(1), &target_ids = call.input(2);
  const DType dtype = given.dtype;
  const int64_t size = call.attributes[0].integer, edges = source_ids.size();
  const Reduce reduce = reduce_of(call.attributes[1]);
  const Mode mode = mode_of(call.attributes[2]);
  require(is_real_float(dtype) && given.rank() > 0 && size >= 0 && reduce != Reduce::kSet &&
              source_ids.rank() == 1 && source_ids.shape == target_ids.shape,
          "size, reduce, sources or targets does not suit x.");
  Dims shape = given.shape;
  shape[0] = edges;
  std::optional<RowView> weight;
  if (call.input_count > 3) {
    View spread = call.input(3);
    require(spread.dtype == dtype && spread.rank() > 0 && matches_from(shape, 0, spread.shape),
            "weight does not suit x.");
    while (spread.rank() < shape.rank()) spread.add_axis(shape[spread.rank()], 0);
    weight.emplace(spread);
  }
  shape[0] = size;

  Launcher gpu(call, [&] { return reduce_programs(dtype, {reduce}); });
  char* out = gpu.result(0, shape, dtype);
  const Index sources = Index::along(source_ids, given.shape, 0, mode);
  Index targets = Index::of_segments(target_ids, shape, 1, mode);
  if (shape.product() == 0 || given.shape[0] == 0) {
    sources.check(gpu);
    targets.check(gpu);
    if (shape.product() == 0) return;
  }
  if (mode == Mode::kRaise && edges > 0) gpu.refuse_capture();
  // Clearing only the empty slots takes a word for each slot, which could far outweigh the edges.
  const bool is_mostly_empty = size / 2 >= edges;
  if (is_mostly_empty) gpu.clear(out, shape.product() * dtype.size);
  if (edges == 0) return;

  const RowView x(gathered(gpu, given, edges));
  LayoutBounds layout_bounds;
  x.add_to(layout_bounds);
  if (weight) weight->add_to(layout_bounds);
  prepare_targets(targets, size, layout_bounds);

  // A weight that is the same for a whole row, and that fits a key, is moved by the sort.
  const bool is_by_edge = !weight || (first_constant_axis(weight->row) == 0 &&
                                      (dtype.size <= 4 || !layout_bounds.is_narrow()));
  const int most = kPackBytes / dtype.size;
  const bool is_by_head =
      is_by_edge || (weight->row.strides.back() == 0 && weight->row.shape.back() % most == 0);
  const bool packs = x.has_aligned_packs(most) && (is_by_head || weight->has_aligned_packs(most));
  const bool is_loose = !packs && is_by_edge && x.row.is_flat() && x.row.size() >= kMinLooseRow;
  const char* packing = packs ? "packed" : is_loose ? "loose" : "single";
  const char* variant = is_by_edge   ? packing
                        : !packs     ? "single_heads"
                        : is_by_head ? "packed_heads"
                                     : "packed_elements";
  const int pack_size = packs ? most : is_loose ? std::min(most, 4) : 1;
  // A State has a sum for each element of a pack, and a count.
  const int state_bytes = int(round_up(pack_size * accumulator_size(dtype), 8)) + 8;
  const Program program = reduce_program(dtype, reduce).in(layout_bounds.layout_kind());
  EdgeReduction reduction{program, x, targets, size, packing, variant, pack_size, state_bytes};
  reduction.is_mean = reduce == Reduce::kMean;
  reduction.clears_empty_slots = !is_mostly_empty;
  if (weight) reduction.weight = &*weight;
  if (weight && is_by_edge) reduction.extras = column_of(weight->rows);
  // Each strip reads the weights again, which is cheap only where the sort has put them in order.
  if (packs && is_by_edge && x.row.size() % (most * kLineLanes) == 0 &&
      x.rows.size() <= kMaxCachedRows) {
    reduction.max_lanes = kLineLanes;
  }
  const auto queue = [&](volatile i64* error) {
    with_layout(layout_bounds.layout_kind(), [&](auto tag) {
      ReduceByKey<typename decltype(tag)::Type>(gpu, reduction)
          .run(sources.row_index(error), error, out);
    });
  };
  sources.read_checked(gpu, queue, &targets);
}

void segment_softmax(KernelCall& call) {
  require_counts(call, 2, 2);
  const View &given = call.input(0), &id_view = call.input(1);
  const DType dtype = given.dtype;
  const int64_t size = call.attributes[0].integer, edges = id_view.size();
  require(is_real_float(dtype) && size >= 0 && id_view.rank() == 1 &&
              matches_from(given.shape, 0, id_view.shape),
          "size or ids does not suit values.");
  Launcher gpu(call, [&] { return softmax_programs(dtype); });
  char* out = gpu.result(0, given.shape, dtype);
  const Dims slots{size};
  Index ids = Index::of_segments(id_view, slots, 0, mode_of(call.attributes[1]));
  if (given.size() == 0 || size == 0) {
    ids.check(gpu);
    if (given.size() > 0) gpu.clear(out, given.size() * dtype.size);
    return;
  }

  const RowView values(given);
  const int most = std::min(kPackBytes / dtype.size, 4);
  const int pack_size = values.has_aligned_packs(most) ? most : 1;
  const int state_bytes = 2 * pack_size * accumulator_size(dtype);
  const int64_t packs = values.row.size() / pack_size;
  LayoutBounds layout_bounds;
  values.add_to(layout_bounds.add_count(edges * packs));
  prepare_targets(ids, size, layout_bounds);
  const Program program = softmax_program(dtype).in(layout_bounds.layout_kind());
  const char* variant = pack_size > 1 ? "packed" : "single";
  EdgeReduction reduction{program, values, ids, size, variant, variant, pack_size, state_bytes};
  reduction.is_sparse =
      size / 2 > edges && Dims{size, packs, state_bytes}.product() > kSmallTotalsBytes;
  ids.read_checked(gpu, [&](volatile i64* error) {
    char* totals =
        gpu.workspace(Dims{reduction.is_sparse ? edges : size, packs, state_bytes}.product());
    with_layout(layout_bounds.layout_kind(), [&](auto tag) {
      using Layout = typename decltype(tag)::Type;
      // Each edge gathers its own row, so its source is its position.
      const auto sorted =
          ReduceByKey<Layout>(gpu, reduction).run({{}, {nullptr, edges}}, error, totals);
      gpu.launch({program, "normalize", variant}, blocks_for(edges * packs),
                 NormalizeArguments<Layout>{
                     out, totals, edges * packs, axis_of<typename Layout::Index>(packs),
                     ids.row_index(nullptr), sorted, values.array<Layout>()});
    });
  });
}

void gather_dot(KernelCall& call) {
  require_counts(call, 4, 1);
  const View &a = call.input(0), &b = call.input(2);
  const DType dtype = a.dtype;
  const int rank = a.rank();
  const int64_t edges = call.input(1).size();
  require(is_real_float(dtype) && b.dtype == dtype && rank >= 2 &&
              a.axes(1, rank).shape == b.axes(1, b.rank()).shape && call.input(1).rank() == 1 &&
              call.input(1).shape == call.input(3).shape,
          "the shapes or dtypes of the inputs do not match.");
  Dims shape{edges};
  shape.append(a.shape, 1, rank - 1);
  Launcher gpu(call, [&] { return dot_programs(dtype); });
  char* out = gpu.result(0, shape, dtype);
  const Mode mode = mode_of(call.attributes[0]);
  Index indices[] = {Index::along(call.input(1), a.shape, 0, mode),
                     Index::along(call.input(3), b.shape, 0, mode)};
  indices[1].name_axis(1);
  const int64_t items = shape.product(), length = a.shape.back();
  if (items == 0 || a.shape[0] == 0 || b.shape[0] == 0) {
    for (const Index& index : indices) index.check(gpu);
    if (items == 0) return;
  }
  if (mode == Mode::kRaise) gpu.refuse_capture();

  const View tables[] = {gathered(gpu, a, edges), gathered(gpu, b, edges)};
  const RowView heads[] = {RowView(tables[0].axes(0, rank - 1)),
                           RowView(tables[1].axes(0, rank - 1))};
  LayoutBounds layout_bounds;
  for (const RowView& view : heads) view.add_to(layout_bounds.add_count(items).add_count(length));
  const int most = kPackBytes / dtype.size;
  const bool is_packed = has_aligned_packs(with_zero_strides(tables[0]), most) &&
                         has_aligned_packs(with_zero_strides(tables[1]), most);
  const int64_t packs = is_packed ? length / most : length;
  const int lane_bits = std::min<int>(bit_width(std::max<int64_t>(packs, 1) - 1), 5);
  const int teams = 32 >> lane_bits;
  const int rounds = int(std::clamp<int64_t>(items / teams / kEnoughWarps, 1, 1 << lane_bits));
  const auto queue = [&](volatile i64* error) {
    with_layout(layout_bounds.layout_kind(), [&](auto tag) {
      using Layout = typename decltype(tag)::Type;
      GatherDotArguments<Layout> arguments{
          out, items, packs, axis_of<typename Layout::Index>(items / edges), lane_bits, rounds, {}};
      for (int s = 0; s < 2; ++s) {
        arguments.sides[s] = {indices[s].row_index(error), heads[s].array<Layout>(),
                              element_stride(tables[s], rank - 1)};
      }
      gpu.launch({dot_program(dtype).in(layout_bounds.layout_kind()), "gather_dot",
                  is_packed ? "packed" : "single"},
                 blocks_for(items, kWarps * teams * rounds), arguments);
    });
  };
  indices[0].read_checked(gpu, queue, &indices[1]);
}

}  // namespace

const Op kGatherDot{"gather_dot", kernel_capsule<gather_dot>, dot_programs};
const Op kGatherReduce{"gather_reduce", kernel_capsule<gather_reduce>, all_reduce_programs};
const Op kSegmentSoftmax{"segment_softmax", kernel_capsule<segment_softmax>, softmax_programs};

}  // namespace phi::cuda
