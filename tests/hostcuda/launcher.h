// What a kernel calls in the launcher.
#pragma once

struct Extent { unsigned x, y, z; };

extern "C" {
extern Extent threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp(unsigned mask = ~0u);

// Ends the launch unless 0 <= index < size.
void hostcuda_check_index(long index, long size);
// The thread may be about to write this element.
void hostcuda_watch(const void* element, int bytes);
// The thread writes here with an atomic, so others may too.
void hostcuda_unwatch(const void* address, int bytes);
}
