#include "runtime/cache/PagePool.h"

#include "abi/Step.h"
#include "support/Arithmetic.h"

#include <algorithm>
#include <numeric>

namespace mlac {

PagePool::PagePool(int pages) : free(pages) { std::iota(free.rbegin(), free.rend(), 0); }

int PagePool::pagesFor(int tokens) { return static_cast<int>(divideUp(tokens, kPageTokens)); }

void PagePool::grow(Sequence &sequence, int length) {
  for (; std::ssize(sequence.pages) < pagesFor(length); free.pop_back())
    sequence.pages.push_back(free.back());
}

void PagePool::truncate(Sequence &sequence, int length) {
  sequence.length = std::min(sequence.length, length);
  for (; std::ssize(sequence.pages) > pagesFor(sequence.length); sequence.pages.pop_back())
    free.push_back(sequence.pages.back());
}

} // namespace mlac
