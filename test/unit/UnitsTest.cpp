#include "support/Units.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

TEST(Units, BytesPrintInTheLargestUnitThatFits) {
  EXPECT_EQ(formatBytes(1023), "1023 bytes");
  EXPECT_EQ(formatBytes(1024), "1.00 KiB");
  EXPECT_EQ(formatBytes(3 * kMiB / 2), "1.50 MiB");
  EXPECT_EQ(formatBytes(9'200'000'000), "8.57 GiB");
  EXPECT_EQ(formatBytes(kMiB * kGiB), "1024.00 TiB");
}

TEST(Units, CountsGroupTheirDigitsInThrees) {
  EXPECT_EQ(formatCount(0), "0");
  EXPECT_EQ(formatCount(999), "999");
  EXPECT_EQ(formatCount(1000), "1,000");
  EXPECT_EQ(formatCount(123'456'789), "123,456,789");
  EXPECT_EQ(formatCount(-123), "-123");
  EXPECT_EQ(formatCount(-1234), "-1,234");
}

TEST(Units, SizesTellThousandsFrom1024s) {
  EXPECT_EQ(parseBytes("4096"), 4096);
  EXPECT_EQ(parseBytes("7B"), 7);
  EXPECT_EQ(parseBytes("2KB"), 2000);
  EXPECT_EQ(parseBytes("2KiB"), 2048);
  EXPECT_EQ(parseBytes("2k"), 2048);
  EXPECT_EQ(parseBytes("12 gb"), 12'000'000'000);
  EXPECT_EQ(parseBytes("59.75GiB"), 239 * kGiB / 4);
  EXPECT_EQ(parseBytes("1T"), kKiB * kGiB);
}

TEST(Units, WhatIsNoSizeIsRefused) {
  for (const char *text : {"", "GiB", "-1", "1PiB", "1GiBs", "1,5GiB", "nan", "inf", "1e999", "5000000TiB"})
    EXPECT_EQ(parseBytes(text), std::nullopt) << text;
}

} // namespace
} // namespace mlac
