#include "runtime/c/Boundary.h"

#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace mlac::c {
namespace {

constexpr size_t kMaxStructBytes = 4096;

/// Of a fixed size, since recording that memory has run out must not need any.
thread_local std::array<char, 4096> lastError = {};

mlac_status record(mlac_status status, std::string_view message) {
  message = message.substr(0, lastError.size() - 1);
  message.remove_suffix(unfinishedUtf8(message));
  lastError[message.copy(lastError.data(), message.size())] = '\0';
  return status;
}

} // namespace

mlac_status recordFailure() noexcept {
  try {
    throw;
  } catch (const Misuse &error) {
    return record(MLAC_MISUSED, error.what());
  } catch (const Error &error) {
    return record(MLAC_REFUSED, error.what());
  } catch (const std::bad_alloc &) {
    return record(MLAC_OUT_OF_MEMORY, "out of memory");
  } catch (const std::system_error &error) { // of the file system, or a thread that cannot start
    return record(MLAC_REFUSED, error.what());
  } catch (const std::exception &error) {
    return record(MLAC_UNEXPECTED, error.what());
  } catch (...) {
    return record(MLAC_UNEXPECTED, "an exception of an unknown type");
  }
}

void *copyForCaller(std::span<const std::byte> bytes) {
  auto *copy = static_cast<std::byte *>(std::calloc(bytes.size() + 1, 1));
  if (!copy)
    throw std::bad_alloc();
  std::ranges::copy(bytes, copy);
  return copy;
}

size_t sizeOfStruct(const void *theirs, const char *name) {
  size_t size = 0;
  std::memcpy(&size, required(theirs, name), sizeof size);
  if (size == 0 || size % sizeof size != 0 || size > kMaxStructBytes)
    failMisused(name, "->size is ", size, ", and must be the struct's sizeof");
  return size;
}

void copyFromCaller(const void *theirs, std::span<std::byte> ours, const char *name) {
  const std::span given(static_cast<const std::byte *>(theirs), sizeOfStruct(theirs, name));
  const size_t known = std::min(given.size(), ours.size());
  if (std::ranges::any_of(given.subspan(known), [](std::byte byte) { return byte != std::byte{0}; }))
    failMisused(name, " sets a field that is newer than this library, which is mlac ", mlac_version());
  std::ranges::copy(given.first(known), ours.begin());
}

} // namespace mlac::c

const char *mlac_version() { return MLAC_VERSION; }
const char *mlac_last_error() { return mlac::c::lastError.data(); }
void mlac_free(void *memory) { std::free(memory); }
