// `gather_dot`: each team of lanes takes a few products, one after another.
//
// Each lane first finds the two vectors of one product, so an index is read and checked once and
// not by the whole team. That lane also keeps the result, so a warp stores its results together.
#include "arguments/edges.cuh"
#include "dtypes.cuh"
#include "index.cuh"

using Dtype = PHI_OTHER;
using Real = decltype(Dtype::decode(0));
using Key = PHI_LAYOUT::Index;

// The products that a team loads for at once. On an H100, four were up to 20% slower.
constexpr int kAtOnce = 2;
constexpr int kChain = 32;  // The error of a sum grows with its terms, so each 32 start again.

template <int kCount>
PHI_INLINE void gather_dot(const GatherDotArguments<PHI_LAYOUT>& a) {
  using Values = Pack<Element, kCount>;
  const int lanes = 1 << a.lane_bits, teams = 32 >> a.lane_bits;
  const int lane = lane_index() & (lanes - 1), team = lane_index() >> a.lane_bits;
  // In each round the teams take consecutive products, such as the heads of one edge.
  const i64 item = (grid_warp() * a.rounds + lane) * teams + team;
  const bool has_item = lane < a.rounds && item < a.items;
  u64 own[2] = {};  // The address of each vector, or 0 for a vector of zeros.
  if (has_item) {
    const i64 edge = divide(a.heads, Key(item)), head = item - edge * a.heads.size;
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      const auto& side = a.sides[s];
      const i64 row = row_at(side.index, edge);
      const i64 offset = row * side.heads.stride + offset_of(side.heads.row, head);
      if (row >= 0) own[s] = u64(static_cast<const Element*>(side.heads.data) + offset);
    }
  }

  Real result = 0;
#pragma unroll 1
  for (int round = 0; round < a.rounds; round += kAtOnce) {
    const Element* vectors[kAtOnce][2];
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        const u64 address = __shfl_sync(kAllLanes, own[s], round + r, lanes);
        vectors[r][s] = reinterpret_cast<const Element*>(round + r < a.rounds ? address : 0);
      }
    }
    Real totals[kAtOnce] = {}, sums[kAtOnce] = {};
#pragma unroll 1
    for (Key pack = lane; pack < Key(a.packs);) {
#pragma unroll 1
      for (int term = 0; term < kChain && pack < Key(a.packs); ++term, pack += lanes) {
        Values values[kAtOnce][2];
#pragma unroll
        for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll
          for (int s = 0; s < 2; ++s) {
            const i64 offset = i64(pack) * (kCount > 1 ? kCount : a.sides[s].step);
            if (vectors[r][s]) values[r][s] = Values::load_aligned(vectors[r][s] + offset);
          }
        }
#pragma unroll
        for (int r = 0; r < kAtOnce; ++r) {
          Real sum = 0;
#pragma unroll
          for (int j = 0; j < kCount; ++j) {
            sum = exact_fma(to_operand<Dtype>(values[r][0].get(j)),
                            to_operand<Dtype>(values[r][1].get(j)), sum);
          }
          sums[r] = exact_add(sums[r], sum);
        }
      }
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        // The next chain starts from what this addition rounds away, unless that is NaN or inf.
        const Real total = exact_add(totals[r], sums[r]);
        const Real lost = exact_fma(Real(-1), exact_fma(Real(-1), totals[r], total), sums[r]);
        sums[r] = lost - lost == 0 ? lost : 0;
        totals[r] = total;
      }
    }
#pragma unroll 1
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (Real& total : totals)
        total = exact_add(total, __shfl_xor_sync(kAllLanes, total, distance));
    }
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      if (lane == round + r) result = totals[r];
    }
  }
  if (has_item) static_cast<Element*>(a.out)[item] = Dtype::encode(result);
}

PHI_KERNEL(gather_dot_single, gather_dot<1>, GatherDotArguments<PHI_LAYOUT>)
PHI_KERNEL(gather_dot_packed, gather_dot<kMaxPackSize>, GatherDotArguments<PHI_LAYOUT>)
