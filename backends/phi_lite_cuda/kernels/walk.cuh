// Two ways for an elementwise routine to share its elements among threads.
//
// A walk's cursor loads one thread's elements of any input, and stores them in a C-order output.
#pragma once

#include "layout.cuh"

// Each thread takes `kLanes` elements in a row.
template <class Layout, int kInputs, int kLanes>
struct RowWalk {
  static constexpr int kCount = kLanes;

  Layout inputs[kInputs];

  struct Cursor {
    const RowWalk& walk;
    i64 position;

    PHI_INLINE bool inside() const { return position < walk.inputs[0].size; }

    template <class T>
    PHI_INLINE Pack<T, kCount> load(int input, const T* base) const {
      return walk.inputs[input].template load<kCount>(base, position);
    }

    template <class T>
    PHI_INLINE void store(T* out, const Pack<T, kCount>& pack) const {
      pack.store(out + position, walk.inputs[0].size - position);
    }
  };

  PHI_INLINE Cursor cursor() const { return {*this, grid_thread() * kCount}; }
};

// For transposed inputs. Each thread takes a square of `kSide` rows and columns, reads each input
// along the direction in which it is packed, and turns the square in its registers.
template <class Layout, int kInputs, int kSide>
struct TileWalk {
  static constexpr int kCount = kSide * kSide;

  struct Operand {
    i64 row_stride, column_stride, column_major;
    Layout planes;
  };

  i64 rows, columns;
  Axis<u32> tiles_across, tiles_down;
  Operand operands[kInputs + 1];  // the output is last

  struct Cursor {
    const TileWalk& walk;
    i64 plane, row, column;

    PHI_INLINE bool inside() const { return row < walk.rows && column < walk.columns; }

    PHI_INLINE i64 corner(const Operand& operand) const {
      return operand.planes.offset(plane) + row * operand.row_stride +
             column * operand.column_stride;
    }

    template <class T>
    PHI_INLINE Pack<T, kCount> load(int input, const T* base) const {
      const Operand& operand = walk.operands[input];
      const bool turned = operand.column_major;
      const i64 step = turned ? operand.row_stride : operand.column_stride;
      const i64 pitch = turned ? operand.column_stride : operand.row_stride;
      const i64 length = turned ? walk.rows - row : walk.columns - column;
      const i64 count = turned ? walk.columns - column : walk.rows - row;
      base += corner(operand);
      Pack<T, kSide> lines[kSide];
#pragma unroll
      for (int i = 0; i < kSide; ++i) {
        if (i < count) lines[i] = Pack<T, kSide>::load(base + i * pitch, step, length);
      }
      Pack<T, kCount> square;
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        const int r = j / kSide, c = j % kSide;
        square.put(j, turned ? lines[c].get(r) : lines[r].get(c));
      }
      return square;
    }

    template <class T>
    PHI_INLINE void store(T* out, const Pack<T, kCount>& square) const {
      const Operand& operand = walk.operands[kInputs];
      out += corner(operand);
#pragma unroll
      for (int r = 0; r < kSide; ++r) {
        Pack<T, kSide> line;
#pragma unroll
        for (int c = 0; c < kSide; ++c) line.put(c, square.get(r * kSide + c));
        if (row + r < walk.rows) line.store(out + r * operand.row_stride, walk.columns - column);
      }
    }
  };

  // A block is 16 by 16 squares, and a warp 4 by 8, so that both directions fill whole sectors.
  PHI_INLINE Cursor cursor() const {
    const u32 strip = tiles_across.divide(blockIdx.x), plane = tiles_down.divide(strip);
    const i64 tile_row = strip - plane * tiles_down.size;
    const i64 tile_column = blockIdx.x - strip * tiles_across.size;
    const int down = warp_index() / 2 * 4 + lane_index() / 8;
    const int across = warp_index() % 2 * 8 + lane_index() % 8;
    return {*this, plane, (tile_row * 16 + down) * kSide, (tile_column * 16 + across) * kSide};
  }
};
