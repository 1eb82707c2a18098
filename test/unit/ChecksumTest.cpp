#include "support/Checksum.h"

#include "test/unit/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

/// Two whole pieces that differ, and a partial one.
std::string threePieces() {
  return std::string(Checksum::kPieceBytes, 'a') + std::string(Checksum::kPieceBytes, 'b') + "tail";
}

TEST(Checksum, DigestIsXxh3WithTheHighHalfFirst) {
  EXPECT_EQ(digestOf(""), "99aa06d3014798d86001c324468d497f"); // xxHash's value for no input
}

TEST(Checksum, AFileAgreesWithItsBytes) {
  const TemporaryFolder folder;
  for (const std::string &contents : {std::string(), std::string("short"), threePieces()}) {
    writeFile(folder / "data", contents);
    EXPECT_EQ(checksumOf(File::open(folder / "data")), checksumOf(contents)) << contents.size();
  }
}

TEST(Checksum, PiecesMayArriveInAnyOrder) {
  const std::string contents = threePieces();
  Checksum checksum(std::ssize(contents));
  ASSERT_EQ(checksum.pieces(), 3);
  for (const int64_t index : {2, 0, 1}) {
    const auto piece = std::string_view(contents).substr(index * Checksum::kPieceBytes, Checksum::kPieceBytes);
    checksum.addPiece(index, std::as_bytes(std::span(piece)));
  }
  EXPECT_EQ(checksum.text(), checksumOf(contents));
}

TEST(Checksum, OneBitAtAnyEdgeOfAPieceChangesIt) {
  std::string contents = threePieces();
  const std::string intact = checksumOf(contents);
  for (const int64_t position :
       {int64_t{0}, Checksum::kPieceBytes - 1, Checksum::kPieceBytes, std::ssize(contents) - 1}) {
    contents[position] ^= 1;
    EXPECT_NE(checksumOf(contents), intact) << position;
    contents[position] ^= 1;
  }
}

TEST(Checksum, SwappedPiecesChangeIt) {
  const std::string first(Checksum::kPieceBytes, 'a');
  const std::string second(Checksum::kPieceBytes, 'b');
  EXPECT_NE(checksumOf(first + second), checksumOf(second + first));
}

} // namespace
} // namespace mlac
