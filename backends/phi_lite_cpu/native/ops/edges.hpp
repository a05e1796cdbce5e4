// What gather_reduce, gather_dot and segment_softmax share.
#pragma once

#include "ops/bucket_sort.hpp"
#include "ops/scatter.hpp"

namespace phi {

// One end of each edge: a 1-d index into `size` rows.
class EdgeIndex {
 public:
  // `which` is the `axis` of its OutOfRange. `values` must outlive this.
  EdgeIndex(Call& call, const View& values, int which, int64_t size, Mode mode, bool wraps);

  int64_t count() const { return indexer_.rows(); }
  void check() const { axis_.check(call_); }
  void throw_if_bad() const;

  // One thread's view of the row numbers. Each value is read once.
  class Cursor {
   public:
    explicit Cursor(EdgeIndex& index) : index_(index), resolver_(index.indexer_, false) {}

    // A value that Mode::kFill skips becomes `size`. Returns false if `throw_if_bad` will throw.
    bool read(int64_t first, int64_t n, int64_t* rows);

   private:
    EdgeIndex& index_;
    Resolver resolver_;
  };

  const int64_t size;
  const Mode mode;

 private:
  Call& call_;
  const AxisIndex axis_;
  const Index index_;
  const View numbering_;
  Indexer indexer_;
  const std::optional<PlainIndex> plain_;
};

// A private copy of the edges, sorted stably by target. Those that Mode::kFill skips come last,
// with the target `size`.
class SortedEdges : public EdgeList {
 public:
  // Throws OutOfRange. `sources` may be null. Unless `is_numbered`, `edge` may always give 0.
  SortedEdges(Call& call, EdgeIndex* sources, EdgeIndex& targets, bool is_numbered,
              int64_t row_length);

  // The position of the first edge whose target is this one or a later one.
  int64_t first_of(int64_t target) const;

  // The end of the run of edges that share the target at `at`, in time logarithmic in its length.
  int64_t end_of(int64_t at) const;

  // Covers edges of one target by `whole(block)` for each block among them, and by
  // `part(begin, end)` for the rest.
  template <class Part, class Whole>
  void walk(int64_t at, int64_t end, Part part, Whole whole) const {
    for (int64_t next; at < end; at = next) {
      next = std::min(end, round_up(at + 1, block_size));
      next - at == block_size ? whole(at / block_size) : part(at, next);
    }
  }

  const int64_t count;
  // `blocks` lists the aligned runs of `block_size` edges that all have one target. Each is reduced
  // on its own, so that threads can share a heavy target. They depend on the index and the shapes
  // alone, so the thread count changes no bit. A block has at least as many edges as a row has
  // elements, which keeps the partial rows within a few words an edge.
  const int64_t block_size;
  std::vector<int64_t> blocks;
  bool was_sorted;

 private:
  bool list(Call& call, EdgeIndex* sources, EdgeIndex& targets, uint64_t* to, int64_t* apart,
            BucketSort& sort) const;

  Buffer<uint64_t> storage_;
};

// Covers a row with vectors, none of which crosses from one head to the next. The last vector of a
// head overlaps the one before, and so needs no mask: both compute the same values.
struct Columns {
  // `of_edge` is the data of one edge, broadcast to the shape of a row. If `broadcasts`, the loops
  // can fill a vector from one element of it.
  Columns(const Isa& isa, const View& of_edge, bool broadcasts);

  Weights weights;
  EdgeLoops loops;
  int64_t count;
  Buffer<Column> all;  // The last one repeats, to fill any tile.
};

// The rows of an input, which are copied if they are not contiguous.
class NodeRows : public RowTable {
 public:
  NodeRows(Call& call, const View& x, Mode mode);

 private:
  Buffer<char> copy_, zeros_;
};

// The rows of an input that has one for each edge, with any strides.
RowTable edge_rows(const View& data, const SortedEdges& edges);

// What an edge that reads `bytes` counts for in a Work. Rows in the cache take half the time.
inline double traffic(const RowTable& rows, double bytes) { return rows.ahead ? bytes : bytes / 2; }

// Calls `body(part, items)` for ranges that cover `count` items in each of `parts` parts of a row.
template <class Body>
void for_parts(Call& call, int64_t parts, int64_t count, double bytes, Body body) {
  in_parallel_floats(call, {parts * count, bytes}, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      for (int64_t part = range.begin / count; part * count < range.end; ++part) {
        body(part, Range{std::max<int64_t>(range.begin - part * count, 0),
                         std::min(range.end - part * count, count)});
      }
    }
  });
}

inline void require_real_floats(const View& x) {
  require(x.dtype.kind == Kind::kFloat || x.dtype.kind == Kind::kBfloat, "expected real floats.");
}

}  // namespace phi
