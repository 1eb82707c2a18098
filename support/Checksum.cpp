#include "support/Checksum.h"

#include "support/Arithmetic.h"
#include "support/Error.h"
#include "support/Parallel.h"

#include <algorithm>
#include <iomanip>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace mlac {
namespace {

std::string hexadecimalHash(const void *data, size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return concat(std::hex, std::setfill('0'), std::setw(16), hash.high64, std::setw(16), hash.low64);
}

} // namespace

Checksum::Checksum(int64_t bytes) : hashes(divideUp(bytes, kPieceBytes)) {}

void Checksum::addPiece(int64_t index, std::span<const std::byte> piece) {
  hashes[index] = XXH3_64bits(piece.data(), piece.size());
}

std::string Checksum::text() const { return hexadecimalHash(hashes.data(), hashes.size() * sizeof(uint64_t)); }

std::string checksumOf(std::span<const std::byte> bytes) {
  Checksum checksum(std::ssize(bytes));
  parallelFor(checksum.pieces(), availableThreads(), [&](int64_t index, int) {
    const auto rest = bytes.subspan(index * Checksum::kPieceBytes);
    checksum.addPiece(index, rest.first(std::min(std::ssize(rest), Checksum::kPieceBytes)));
  });
  return checksum.text();
}

std::string checksumOf(const File &file) {
  constexpr int kMaxThreads = 16;
  const int64_t bytes = file.size();
  Checksum checksum(bytes);
  std::vector<std::vector<std::byte>> buffers(kMaxThreads);
  parallelFor(checksum.pieces(), std::min(availableThreads(), kMaxThreads), [&](int64_t index, int thread) {
    const int64_t offset = index * Checksum::kPieceBytes;
    buffers[thread].resize(std::min(bytes - offset, Checksum::kPieceBytes));
    file.read(offset, buffers[thread]);
    checksum.addPiece(index, buffers[thread]);
  });
  return checksum.text();
}

std::string digestOf(std::string_view text) { return hexadecimalHash(text.data(), text.size()); }

} // namespace mlac
