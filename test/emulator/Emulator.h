// Runs CUDA blocks on the host, one at a time, with a fiber for each thread that waits.
//
// It is harsher than a GPU. Shared memory starts as NaN. An asynchronous copy turns its target into NaN at once, and
// delivers only at the wait that covers it. A warp runs as far ahead of the others as the barriers let it. A
// misaligned or stray copy, or a barrier that some thread misses, ends the process with a message.
#pragma once

#include <cstddef>
#include <functional>

namespace mlac::emulator {

constexpr int kLanes = 32;

/// Blocks run in reverse, since nothing may depend on their order.
void launch(int blocks, int threads, size_t sharedBytes, const std::function<void()> &kernel);

[[noreturn]] void fault(const char *what);

int threadIndex();
int blockIndex();
void *sharedMemory();
void syncBlock();
/// For a thread that polls.
void letOthersRun();

/// Waits for the whole warp. The last lane to arrive calls `combine` with every lane's `operands`.
void collective(void *operands, void (*combine)(void *const *lanes));

void copyAsync(void *to, const void *from, int size, int bytesRead);
/// It delivers at once.
void copyBulk(void *to, const void *from, int bytes);
void commitCopies();
void awaitCopies(int pending);
void checkShared(const void *address, int size);

} // namespace mlac::emulator
