// The sizes from which each kind of call is taken, as powers of two.
//
// They come from `python -m benchmarks.programs.crossover`, with and without `--awkward`: on a Xeon
// (1, 2 and 16 threads, PyTorch 2.11), an EPYC (1 and 2, PyTorch 2.13), an H100 and an H200.
// From its threshold on, a kind of call mostly won, and its worst shape kept 0.9 of the speed.
#pragma once

#include "call.hpp"

namespace phi::bridge {

// PyTorch is as fast, or there is no such call.
constexpr int8_t NO = kNever;

// The lines are for one thread, a few, many and CUDA. The columns are those of RowClass.
// clang-format off
constexpr Action
    kFind          {"find",                  {12, NO, NO, NO, NO, NO, 12, NO, NO},
                                             {12, NO, NO, NO, NO, NO, 12, NO, NO},
                                             {13, NO, NO, NO, NO, NO, 13, NO, NO},
                                             { 0,  0,  0,  0,  0}},
    kMask          {"mask",                  {12, 12, 12, 12, 12, 12, 12, NO, NO},
                                             {12, 12, 12, 12, 12, 12, 12, NO, NO},
                                             {12, 14, 18, 14, 16, 14, 14, NO, NO},
                                             { 0,  0,  0,  0,  0}},
    kWriteMasked   {"write masked",          {12, 12, 12, 12, 12, 12, 12, NO, 12},
                                             {12, 12, 12, 12, 12, 16, 12, 18, 12},
                                             {14, 14, 14, 14, 14, NO, 14, 18, 14},
                                             { 0,  0,  0,  0,  0}},
    kFillMasked    {"fill masked",           {16, 12, 12, 12, 12, NO, NO, NO, NO},
                                             {16, 12, 12, 12, 12, NO, NO, NO, NO},
                                             {16, 14, 14, 14, 14, NO, NO, NO, NO},
                                             {NO, 25, 25, 25, 25}},
    kScatterMasked {"scatter masked",        {16, NO, NO, NO, NO, NO, NO, NO, 16},
                                             {16, NO, NO, NO, NO, 16, NO, NO, 16},
                                             {16, NO, NO, NO, NO, 16, 16, NO, 16},
                                             {24, 24, 24, 24, 24}},
    kAddMasked     {"accumulate masked",     {12, 12, 12, 12, 12, NO, 12, NO, 12},
                                             {14, 12, 12, 12, 12, 16, 14, NO, 12},
                                             {14, 14, 14, 14, 14, NO, NO, NO, NO},
                                             { 0,  0,  0,  0,  0}},
    kIndex         {"index",                 {12, 12, 12, 12, 12, 12, 12, 12, NO},
                                             {13, 12, 12, 12, 12, 18, 13, 18, NO},
                                             {14, 14, 18, 16, 16, 18, 14, 22, NO},
                                             {NO, NO, 21, 23, NO}},
    kCoordinates   {"index by coordinates",  {14, 14, 16, 16, 16, 16, 16, 18, NO},
                                             {17, 16, 16, 16, 18, 18, 18, 18, NO},
                                             {20, 22, 22, 22, 20, 22, 22, NO, NO},
                                             {NO, NO, NO, NO, NO}},
    kSelect        {"select",                {NO, 12, 23, 23, 23, NO, 12, 12, NO},
                                             {16, 14, 20, 20, 20, 18, 14, 14, NO},
                                             {16, 14, 16, 22, 18, 18, 14, 14, NO},
                                             {NO, NO, 21, 23, NO}},
    kGather        {"gather",                {12, 12, NO, 23, 23, 18, 12, 12, NO},
                                             {14, 12, 18, 18, 20, 18, 14, 14, NO},
                                             {14, 14, 16, 22, 22, 18, 14, 20, NO},
                                             {NO, NO, 21, 23, NO}},
    kWrite         {"write",                 {12, 12, 12, 12, 12, NO, 12, NO, 12},
                                             {12, 12, 12, 12, 12, NO, 12, NO, 18},
                                             {20, 18, 20, 16, 14, NO, NO, NO, NO},
                                             {NO, 26, 25, 25, 25}},
    // A loop of these wins on CUDA from 2^10, but a model's step gains nothing from a few.
    kAccumulate    {"accumulate",            {12, 12, 12, 12, 12, NO, 12, 12, 12},
                                             {16, 12, 12, 12, 12, 16, 14, 16, 12},
                                             {16, 14, 14, 14, 14, NO, NO, NO, NO},
                                             {14, 18, 20, 22, 24}},
    kAdd           {"add",                   {NO, 18, 12, 12, NO, NO, 16, 12, NO},
                                             {NO, 16, 12, 12, 12, NO, NO, 20, 16},
                                             {18, 16, 14, 14, 14, NO, NO, 16, NO},
                                             {NO, NO, 26, 25, 25}},
    kScatter       {"scatter",               {NO, 18, 12, 18, 20, NO, NO, 12, NO},
                                             {NO, 16, 12, 12, 12, NO, NO, NO, 16},
                                             {18, 16, 14, 14, 14, NO, NO, NO, NO},
                                             {NO, NO, NO, 27, 26}},
    kScatterHalves {"scatter 16-bit",        {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, 18, 18, 18, 20, NO, NO, NO, NO},
                                             {NO, 18, 18, 18, 20, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO}},
    kReduce        {"reduce",                {NO, 16, 12, 12, NO, NO, NO, 12, 16},
                                             {NO, NO, 12, 12, NO, NO, NO, 22, NO},
                                             {NO, NO, 14, 14, 14, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO}},
    kPut           {"put",                   {NO, 12, 12, 12, 12, NO, NO, 12, 14},
                                             {NO, 12, 12, 12, 12, NO, NO, 14, 18},
                                             {18, 14, 14, 14, 14, NO, NO, 18, NO},
                                             {NO, NO, NO, NO, NO}},
    kFill          {"fill",                  {NO, 12, 12, 12, 12, 14, NO, 12, NO},
                                             {NO, 12, 12, 12, 12, NO, 14, 14, NO},
                                             {18, 14, 14, 14, 14, NO, NO, 14, NO},
                                             {NO, NO, NO, NO, NO}},
    kEmbedding     {"add to embedding",      {12, 12, 12, 14, 16, NO, 12, 18, NO},
                                             {12, 12, 12, 14, 18, NO, 12, 18, NO},
                                             {14, 14, 14, 16, 20, NO, 14, NO, NO},
                                             {16, 16, 17, 20, 22}},
    kEmbeddingFew  {"add few to embedding",  {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO}},
    kUniqueValues  {"unique",                {12, NO, NO, NO, NO, NO, 12, NO, NO},
                                             {12, NO, NO, NO, NO, NO, 12, NO, NO},
                                             {12, NO, NO, NO, NO, NO, 12, NO, NO},
                                             {16, NO, NO, NO, NO}},
    kUniqueRows    {"unique rows",           { 8,  8,  8, 10, 12, NO,  8, 12, NO},
                                             { 8,  8,  8, 10, 12, NO,  8, 12, NO},
                                             { 8,  8,  8, 10, 12, NO,  8, 12, NO},
                                             {16, 16, 16, NO, NO}},
    kAddSorted     {"add in order",          {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {NO, NO, NO, NO, NO, NO, NO, NO, NO},
                                             {10, 10, 10, 10, 10}};
// clang-format on

}  // namespace phi::bridge
