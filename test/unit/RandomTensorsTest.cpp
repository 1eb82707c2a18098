#include "frontends/checkpoint/RandomTensors.h"

#include "frontends/checkpoint/WeightReader.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

namespace mlac {
namespace {

constexpr int64_t kRows = 64, kColumns = 200;
constexpr WeightFormat kFloats = {FloatKind::F32, 0}, kAwq = {FloatKind::F16, 64};

WeightReader randomMatrix(WeightFormat format, uint64_t seed = 1, const char *name = "a.weight", bool isTable = false) {
  auto tensors = std::make_unique<RandomTensors>(seed);
  tensors->add({name, kRows, kColumns}, format, isTable);
  return {std::move(tensors), {format.group}};
}

std::vector<float> valuesOf(const WeightReader &reader, const char *name = "a.weight") {
  return reader.read({name, kRows, kColumns}, 0, kRows).decoded().values;
}

double meanOf(const std::vector<float> &values) {
  return std::reduce(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double rootMeanSquareOf(const std::vector<float> &values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

TEST(RandomTensors, AWindowAgreesWithTheWholeTensor) {
  RandomTensors tensors(1);
  tensors.add({"floats.weight", kRows, kColumns}, kFloats, false);
  tensors.add({"awq.weight", kRows, kColumns}, kAwq, false);
  for (const char *name : {"floats.weight", "awq.qweight", "awq.qzeros"}) { // all have elements of 4 bytes
    const std::vector<int64_t> &shape = tensors.find(name)->shape;
    std::vector<uint32_t> whole(shape[0] * shape[1]);
    tensors.read(name, {0, shape[0], 0, shape[1]}, whole.data());
    std::vector<uint32_t> part(6);
    tensors.read(name, {1, 2, 4, 3}, part.data());
    for (int i = 0; i < 6; ++i)
      EXPECT_EQ(part[i], whole[(1 + i / 3) * shape[1] + 4 + i % 3]) << name << ", element " << i;
  }
}

TEST(RandomTensors, ValuesFollowFromTheSeedAndTheName) {
  for (const WeightFormat format : {kFloats, kAwq}) {
    const std::vector<float> values = valuesOf(randomMatrix(format, 1));
    EXPECT_EQ(values, valuesOf(randomMatrix(format, 1)));
    EXPECT_NE(values, valuesOf(randomMatrix(format, 2)));
    EXPECT_NE(values, valuesOf(randomMatrix(format, 1, "b.weight"), "b.weight"));
  }
}

TEST(RandomTensors, TheReaderFindsTheFormatThatWasAskedFor) {
  for (const WeightFormat format : {kFloats, kAwq, WeightFormat{FloatKind::BF16, 0}, WeightFormat{FloatKind::BF16, 32}})
    EXPECT_EQ(randomMatrix(format).formatOf({"a.weight", kRows, kColumns}), format);
}

TEST(RandomTensors, ALinearNeitherAmplifiesNorShiftsItsInput) {
  for (const WeightFormat format : {kFloats, kAwq}) {
    const std::vector<float> values = valuesOf(randomMatrix(format));
    EXPECT_NEAR(rootMeanSquareOf(values) * std::sqrt(kColumns), 0.7, 0.05);
    // 12,800 samples leave a standard error of about a hundredth of their deviation.
    EXPECT_NEAR(meanOf(values) / rootMeanSquareOf(values), 0, 0.04);
  }
}

TEST(RandomTensors, AnEmbeddingHasUnitSize) {
  EXPECT_NEAR(rootMeanSquareOf(valuesOf(randomMatrix(kFloats, 1, "a.weight", true))), 1, 0.05);
}

TEST(RandomTensors, NormsAreNearOneAndBiasesNearZero) {
  for (const auto &[name, centre] : {std::pair("norm.weight", 1.0F), std::pair("a.bias", 0.0F)}) {
    auto tensors = std::make_unique<RandomTensors>(1);
    const WeightName vector = {name, kRows, {}};
    tensors->add(vector, kFloats, false);
    EXPECT_THAT(WeightReader(std::move(tensors), {}).read(vector, 0, kRows).values,
                testing::Each(testing::FloatNear(centre, 0.11F)));
  }
}

} // namespace
} // namespace mlac
