// What happens where a call crosses between C and C++: errors become statuses, and pointers and structs are checked.
#pragma once

#include "runtime/c/mlac.h"
#include "support/Error.h"

#include <cstring>
#include <span>
#include <string_view>

namespace mlac::c {

class Misuse : public Error {
public:
  using Error::Error;
};

template <class... Parts> [[noreturn]] void failMisused(const Parts &...parts) { throw Misuse(concat(parts...)); }

/// Keeps the message of the exception that is being handled.
mlac_status recordFailure() noexcept;

/// The body of every function that can fail.
template <class Work> mlac_status guard(const Work &work) noexcept {
  try {
    work();
    return MLAC_OK;
  } catch (...) {
    return recordFailure();
  }
}

template <class Value> Value *required(Value *pointer, const char *name) {
  if (!pointer)
    failMisused(name, " is null");
  return pointer;
}

/// An empty array may be null.
template <class Element> std::span<Element> arrayOf(Element *first, size_t count, const char *name) {
  if (count > PTRDIFF_MAX / sizeof(Element)) // NOLINT(bugprone-sizeof-expression): some arrays hold pointers
    failMisused(name, " cannot have ", count, " elements");
  return {count > 0 ? required(first, name) : first, count};
}

/// Where a call puts a result. It is cleared first, so that the caller may free it also after a failure.
template <class Value> Value &output(Value *pointer, const char *name) { return *required(pointer, name) = {}; }

/// A copy with a NUL after it, for mlac_free.
void *copyForCaller(std::span<const std::byte> bytes);

/// The first field of a struct that may grow.
size_t sizeOfStruct(const void *theirs, const char *name);
void copyFromCaller(const void *theirs, std::span<std::byte> ours, const char *name);

/// Fields that an older caller lacks are zero, as all are for null. Those of a newer caller must be zero.
template <class Struct> Struct readStruct(const Struct *theirs, const char *name) {
  Struct ours = {};
  if (theirs)
    copyFromCaller(theirs, std::as_writable_bytes(std::span(&ours, 1)), name);
  return ours;
}

/// Writes the fields that an older caller has, and zeroes those of a newer one.
template <class Struct> void writeStruct(Struct ours, Struct *theirs, const char *name) {
  ours.size = sizeOfStruct(theirs, name);
  std::memset(theirs, 0, ours.size);
  std::memcpy(theirs, &ours, std::min(ours.size, sizeof ours));
}

} // namespace mlac::c
