// Sorts edges by target, and reduces their messages. See kernels/reduce_by_key.cuh.
#pragma once

#include "arguments/edges.cuh"
#include "sort.hpp"

namespace phi::cuda {

// An array as its first axis and its rows.
struct RowView {
  explicit RowView(const View& view)
      : row(view.axes(1, view.rank()).merged()), rows(view.axes(0, 1)) {}

  // Returns whether each run of `pack_size` elements in a row is contiguous, and aligned.
  bool has_aligned_packs(int pack_size) const {
    return cuda::has_aligned_packs(row, pack_size) &&
           (rows.size() <= 1 || element_stride(rows, 0) % pack_size == 0);
  }
  void add_to(LayoutBounds& layout_bounds) const { layout_bounds.add(row).add(rows); }

  template <class Layout>
  RowArray<Layout> array() const {
    return {row.data, typename Layout::Stride(element_stride(rows, 0)), layout_of<Layout>(row)};
  }

  View row, rows;
};

// What to reduce, apart from the layouts.
struct EdgeReduction {
  Program program;
  const RowView& x;
  const Index& targets;
  int64_t slots;
  const char *packing, *variant;  // The variant of the other kernels, and that of `reduce_edges`.
  int pack_size;
  int state_bytes;  // At least the size of the Reducer's State.
  int max_lanes = 32;
  const RowView* weight = nullptr;
  Column extras{};  // Used only with a weight.
  bool is_mean = false, is_sparse = false, clears_empty_slots = false;
};

template <class Layout>
class ReduceByKey : EdgeReduction {
 public:
  using Key = typename Layout::Index;

  ReduceByKey(Launcher& gpu, const EdgeReduction& reduction)
      : EdgeReduction(reduction), gpu_(gpu), edges_(targets.rows()) {
    if (edges_ >= kMaxSortedRows) throw OutOfMemory{16.0 * edges_};
    packs_ = ceil_div(x.row.size(), pack_size);
    strips_ = ceil_div(packs_, max_lanes);
    lanes_ = ceil_div(packs_, strips_);
    teams_ = kThreads / lanes_;
  }

  // Has the Reducer write each slot's result to `out`. A bad target sets `error`.
  SortedTargets<Key> run(const RowIndex& sources, volatile i64* error, char* out) {
    Sort<Layout> sort(gpu_, program.layout_kind, edges_, weight ? 2 : 1);
    // The levels take turns at two buffers. Very wide rows go a few strips at a time, which keeps
    // those to a few words an edge.
    const int64_t entries = 2 * tiles_for(edges_), strip_bytes = entries * lanes_ * state_bytes;
    const int64_t strips_at_once =
        std::clamp<int64_t>(std::max(edges_ * 8, kFewPartialBytes) / strip_bytes, 1, strips_);
    const int64_t keys_bytes = round_up(entries * sizeof(Key), kPackBytes);
    const int64_t buffer_bytes = keys_bytes + round_up(strips_at_once * strip_bytes, kPackBytes);
    const int64_t flag_bytes = (1 + (clears_empty_slots ? slots : 0)) * sizeof(Key);
    char* memory = gpu_.workspace(sort.bytes() + 2 * buffer_bytes + flag_bytes);
    char* buffers[] = {memory + sort.bytes(), memory + sort.bytes() + buffer_bytes};
    Key* is_unsorted = reinterpret_cast<Key*>(buffers[1] + buffer_bytes);
    Key* is_filled = clears_empty_slots ? is_unsorted + 1 : nullptr;

    gpu_.clear(is_unsorted, flag_bytes);
    sort.use(memory);
    const Key* given_keys = sort.keys();
    sort.by_cell(targets, slots, error, {sources.column, extras}, is_unsorted);
    ReduceEdgesArguments<Layout> arguments{{},
                                           {sources.column, sort.columns()[0]},
                                           {extras, sort.columns()[1]},
                                           sources.bounds,
                                           x.array<Layout>(),
                                           weight ? weight->array<Layout>() : RowArray<Layout>{}};
    Level<Key>& level = arguments.level;
    level.targets = {is_unsorted, {given_keys, sort.keys()}, edges_, is_sparse};
    level.teams = teams_;
    level.out = out;
    level.is_filled = is_filled;
    level.slots = Key(slots);
    level.is_mean = is_mean;
    for (int64_t strip = 0; strip < strips_; strip += strips_at_once) {
      const int64_t count = std::min(strips_at_once, strips_ - strip);
      level.entries = edges_;
      for (int depth = 0; depth == 0 || level.keys; ++depth) {
        const int64_t tiles = tiles_for(level.entries);
        level.strips = strips_from(strip, tiles);
        level.steps = steps_for(level.entries);
        level.next_keys = tiles > 1 ? reinterpret_cast<Key*>(buffers[depth % 2]) : nullptr;
        level.next_partials = buffers[depth % 2] + keys_bytes;
        if (depth == 0) {
          gpu_.launch({program, "reduce_edges", variant}, tiles * count, arguments);
        } else {
          gpu_.launch({program, "reduce_partials", packing}, tiles * count, level);
        }
        level.keys = level.next_keys;
        level.partials = level.next_partials;
        level.entries = 2 * tiles;
      }
    }
    if (is_filled) {
      gpu_.launch(
          {program, "clear_slots", packing}, blocks_for(slots) * strips_,
          ClearSlotsArguments<Key>{strips_from(0, blocks_for(slots)), out, is_filled, slots});
    }
    return level.targets;
  }

 private:
  static constexpr int64_t kFewPartialBytes = 4 << 20;
  // A thread adds its entries one after another, so more would lose accuracy. On an H100, 64 were
  // about 2% faster and 12 were up to 15% slower.
  static constexpr int64_t kMaxSteps = 32, kMinSteps = 12;
  static constexpr int64_t kEnoughBlocks = 512;  // About as many as an H100 runs at once.

  // Returns how many entries each team takes. Fewer make more blocks, and so less waiting for loads
  // in a short list, but one block saves a level.
  int steps_for(int64_t entries) const {
    const int64_t most = std::min<int64_t>(kMaxSteps, kMaxTileEntries<Key> / teams_);
    int64_t wanted = ceil_div(entries, teams_);
    if (wanted > most) {
      wanted = std::max(wanted * std::min(strips_, kEnoughBlocks) / kEnoughBlocks, kMinSteps);
    }
    return int(std::min(round_up(wanted, kEntriesAtOnce), most / kEntriesAtOnce * kEntriesAtOnce));
  }
  int64_t tiles_for(int64_t entries) const {
    return ceil_div(entries, teams_ * steps_for(entries));
  }
  Strips strips_from(int64_t strip, int64_t tiles) const {
    return {x.row.size(), packs_, strip * lanes_, axis_of<u32>(lanes_), axis_of<u32>(tiles)};
  }

  Launcher& gpu_;
  int64_t edges_, packs_, strips_;
  int lanes_, teams_;
};

}  // namespace phi::cuda
