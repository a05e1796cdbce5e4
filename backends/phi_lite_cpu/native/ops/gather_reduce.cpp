// The edges are sorted by target. Each row of the result is then folded in registers, a tile at a
// time, and written once.
#include <cmath>

#include "access/copy.hpp"
#include "ops/edges.hpp"

namespace phi {
namespace {

// Threads share a wider row by parts of this many vectors.
constexpr int64_t kPartVectors = 32 * kMostVectors;
// All tiles of this many targets are folded together, while their edges are in the cache.
constexpr int64_t kTargetsAtOnce = 16;

// `Real` is the type that the loops compute in.
template <class Real>
class Folder {
 public:
  Folder(Call& call, const Fold& fold, const SortedEdges& edges, const Columns& columns,
         Reduce reduce)
      : call_(call),
        fold_(fold),
        edges_(edges),
        columns_(columns),
        adds_(reduce == Reduce::kAdd || reduce == Reduce::kMean),
        lanes_(columns.loops.lanes),
        combine_(combine_for(kFloat64, reduce).row),
        block_totals_(edges.blocks.empty() ? 0 : edges.count / edges.block_size * row_lanes()) {}

  void run(int64_t size) {
    const int64_t parts = ceil_div(columns_.count, kPartVectors), blocks = edges_.blocks.size();
    const double edge_bytes = traffic(fold_.x, fold_.out_stride + kCacheLine);
    for_parts(call_, parts, blocks, blocks * edges_.block_size * edge_bytes,
              [&](int64_t part, Range range) {
                for (int64_t i = range.begin; i < range.end; ++i)
                  fold_block(part, edges_.blocks[i]);
              });
    const int64_t steps = edges_.count + size;
    for_parts(call_, parts, steps, steps * edge_bytes, [&](int64_t part, Range range) {
      fold_targets(part, target_at(range.begin, size), target_at(range.end, size));
    });
  }

 private:
  struct Tile {
    int64_t first, vectors;
    FoldLoop loop;
  };

  int64_t row_lanes() const { return columns_.count * lanes_; }
  double* block_total(int64_t block, const Tile& tile) const {
    return &block_totals_[block * row_lanes() + tile.first * lanes_];
  }

  // Each edge and each target is one step of work, so that threads also share the empty targets.
  int64_t target_at(int64_t step, int64_t size) const {
    const uint64_t* words = edges_.words;
    const int64_t at =
        std::partition_point(words, words + edges_.count,
                             [&](const uint64_t& word) {
                               return &word - words + edges_.target(&word - words) < step;
                             }) -
        words;
    return std::min(at < edges_.count ? edges_.target(at) : size, step - at);
  }

  template <class Body>
  void for_tiles(int64_t part, Body body) const {
    const EdgeLoops& loops = columns_.loops;
    const int64_t end = std::min(columns_.count, (part + 1) * kPartVectors);
    for (int64_t first = part * kPartVectors; first < end; first += loops.most_vectors) {
      const int64_t vectors = std::min<int64_t>(end - first, loops.most_vectors);
      body(Tile{first, vectors, loops.fold(1 << bit_width(vectors - 1), columns_.weights, adds_)});
    }
  }

  void start(const Tile& tile, double* totals) const {
    std::fill_n(totals, tile.vectors * lanes_, adds_ ? 0 : fold_.is_min ? INFINITY : -INFINITY);
  }

  void add(const Tile& tile, const double* terms, double* totals) const {
    combine_(reinterpret_cast<char*>(totals), reinterpret_cast<const char*>(terms),
             tile.vectors * lanes_ * sizeof(double));
  }

  void add_edges(const Tile& tile, int64_t at, int64_t end, double* totals) const {
    alignas(kCacheLine) Real partial[kMostVectors * kMostLanes];
    double wide[kMostVectors * kMostLanes];
    while (at < end) {
      tile.loop(fold_, &columns_.all[tile.first], edges_.target(at), &at,
                std::min(end, at + kLongestSum), partial);
      std::copy_n(partial, tile.vectors * lanes_, wide);
      add(tile, wide, totals);
    }
  }

  void fold_block(int64_t part, int64_t block) const {
    for_tiles(part, [&](const Tile& tile) {
      double totals[kMostVectors * kMostLanes];
      start(tile, totals);
      add_edges(tile, block * edges_.block_size, (block + 1) * edges_.block_size, totals);
      std::copy_n(totals, tile.vectors * lanes_, block_total(block, tile));
    });
  }

  // For a target with more than kLongestSum edges.
  void fold_long(const Tile& tile, int64_t at, int64_t end) const {
    double totals[kMostVectors * kMostLanes];
    start(tile, totals);
    edges_.walk(
        at, end, [&](int64_t first, int64_t last) { add_edges(tile, first, last, totals); },
        [&](int64_t block) { add(tile, block_total(block, tile), totals); });
    char* row = fold_.out + edges_.target(at) * fold_.out_stride;
    for (int64_t k = 0; k < tile.vectors; ++k) {
      Real values[kMostLanes];
      for (int i = 0; i < lanes_; ++i) {
        values[i] = totals[k * lanes_ + i] / (fold_.is_mean ? end - at : 1);
      }
      columns_.loops.write(values, row + columns_.all[tile.first + k].in_row);
    }
  }

  void fold_targets(int64_t part, int64_t target, int64_t end) const {
    const bool is_one_tile = columns_.count <= columns_.loops.most_vectors;
    for (int64_t at = edges_.first_of(target); target < end;) {
      const int64_t stop = is_one_tile ? end : std::min(end, target + kTargetsAtOnce);
      const int64_t first_edge = at, first_target = target;
      for_tiles(part, [&](const Tile& tile) {
        at = first_edge;
        target = tile.loop(fold_, &columns_.all[tile.first], first_target, &at, stop, nullptr);
      });
      if (target == stop) continue;
      const int64_t last = edges_.end_of(at);
      for_tiles(part, [&](const Tile& tile) { fold_long(tile, at, last); });
      at = last;
      ++target;
    }
  }

  Call& call_;
  const Fold& fold_;
  const SortedEdges& edges_;
  const Columns& columns_;
  const bool adds_;
  const int lanes_;
  const FoldRow combine_;
  const Buffer<double> block_totals_;
};

// A weight of 1 for each edge.
View ones(DType dtype, int64_t count) {
  static constexpr uint16_t kFloat16 = 0x3c00, kBfloat16 = 0x3f80;
  static constexpr float kFloat = 1;
  static constexpr double kDouble = 1;
  const void* one = dtype.kind == Kind::kBfloat ? &kBfloat16 : &kFloat16;
  if (dtype.size > 2) one = dtype.size == 4 ? static_cast<const void*>(&kFloat) : &kDouble;
  return View(static_cast<const char*>(one), dtype).broadcast_to({count});
}

}  // namespace

void gather_reduce(Call& call, const KernelCall& arguments) {
  const int inputs = arguments.input_count;
  require((inputs == 3 || inputs == 4) && arguments.attribute_count == 3,
          "the arguments do not match the op's schema.");
  const View& x = arguments.input(0);
  const auto size = argument<int64_t>(arguments, inputs);
  const auto reduce = argument<Reduce>(arguments, inputs + 1);
  const auto mode = argument<Mode>(arguments, inputs + 2);
  require_real_floats(x);
  require(x.rank() > 0 && reduce != Reduce::kSet, "x must have rows to reduce.");
  EdgeIndex sources(call, arguments.input(1), 0, x.shape[0], mode, true);
  EdgeIndex targets(call, arguments.input(2), 1, size, mode, false);
  View weight = inputs == 4 ? arguments.input(3) : ones(x.dtype, targets.count());
  Dims shape = x.shape;
  shape[0] = sources.count();
  require(sources.count() == targets.count() && weight.dtype == x.dtype && weight.rank() > 0 &&
              matches_from(shape, 0, weight.shape),
          "the indices and the weight must have one element or row for each edge.");
  while (weight.rank() < x.rank()) weight.add_axis(x.shape[weight.rank()], 0);

  shape[0] = size;
  char* out = call.allocate(0, shape, x.dtype);
  if (shape.product() == 0 || targets.count() == 0) {
    sources.check();
    targets.check();
    return fill_zeros(call, shape.product() * x.dtype.size, out);
  }
  const int64_t length = shape.product(1, shape.rank());
  const SortedEdges edges(call, &sources, targets, weight.strides[0] != 0, length);
  const NodeRows rows(call, x, mode);
  const Columns columns(call.isa, weight.axes(1, weight.rank()), true);
  const Fold fold{edges,
                  rows,
                  edge_rows(weight, edges),
                  out,
                  length * x.dtype.size,
                  reduce == Reduce::kMean,
                  reduce == Reduce::kMin};
  if (x.dtype.size == 8) return Folder<double>(call, fold, edges, columns, reduce).run(size);
  Folder<float>(call, fold, edges, columns, reduce).run(size);
}

PHI_KERNEL(gather_reduce);

}  // namespace phi
