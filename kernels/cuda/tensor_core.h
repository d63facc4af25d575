// The tensor cores' int8 product: one PTX instruction, or the shim's model of it without nvcc.
#pragma once

#include "kernels/cuda/lane.h"

namespace larder::kernels::cuda {

// For a whole warp: 8 rows times 8 tokens, over 16 signed bytes. Thread i gives bytes 4 * (i % 4)
// on, of row i / 4 and of token i / 4. It gets row i / 4, of token 2 * (i % 4) and the next.
LARDER_INLINE void multiply_tile(int (&sums)[2], std::uint32_t weights, std::uint32_t inputs) {
#ifdef __CUDACC__
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sums[0]), "+r"(sums[1])
               : "r"(weights), "r"(inputs));
#else
  shim::mma_m8n8k16(sums, weights, inputs);
#endif
}

}  // namespace larder::kernels::cuda
