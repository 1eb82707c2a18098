#include "frontends/checkpoint/WeightReader.h"

#include "test/unit/Refuses.h"

#include <cstring>
#include <map>
#include <numeric>

namespace mlac {
namespace {

using testing::ElementsAre;

struct Tensor {
  StoredTensor description;
  std::vector<uint32_t> elements = {}; ///< a narrower element is the low bytes of its entry
};
using Tensors = std::map<std::string, Tensor>;

class MemoryStore final : public TensorStore {
public:
  explicit MemoryStore(Tensors tensors) : tensors(std::move(tensors)) {}

  std::string origin() const override { return "memory"; }
  const StoredTensor *find(const std::string &name) const override {
    return tensors.contains(name) ? &tensors.at(name).description : nullptr;
  }
  void read(const std::string &name, const Window &window, void *to) const override {
    const auto &[description, elements] = tensors.at(name);
    const int64_t stride = description.shape.size() == 2 ? description.shape[1] : 1;
    const int64_t bytes = bytesOfDtype(description.dtype);
    ASSERT_LE(window.firstColumn + window.columns, stride);
    for (int64_t i = 0; i < window.rows * window.columns; ++i) {
      const int64_t index = (window.firstRow + i / window.columns) * stride + window.firstColumn + i % window.columns;
      std::memcpy(static_cast<char *>(to) + i * bytes, &elements.at(index), bytes);
    }
  }

private:
  Tensors tensors;
};

WeightReader readerOf(Tensors tensors, int64_t groupHint = 0) {
  return {std::make_unique<MemoryStore>(std::move(tensors)), {groupHint}};
}

Tensor halves(std::vector<int64_t> shape, const std::vector<float> &values) {
  Tensor tensor = {{"F16", std::move(shape)}};
  for (const float value : values)
    tensor.elements.push_back(toFloat16(value));
  return tensor;
}

/// An AWQ weight of 8 outputs whose codes are all 9. Group g has the zero point g, and the scale g + 1.
Tensors eightOutputs(int64_t k, int64_t groups) {
  Tensors tensors = {{"a.qweight", {{"I32", {k, 1}}, std::vector<uint32_t>(k, 0x99999999)}},
                     {"a.qzeros", {{"I32", {groups, 1}}}},
                     {"a.scales", {{"F16", {groups, 8}}}}};
  for (int group = 0; group < groups; ++group) {
    tensors["a.qzeros"].elements.push_back(0x11111111U * group);
    tensors["a.scales"].elements.resize(size_t{8} * (group + 1), toFloat16(static_cast<float>(group + 1)));
  }
  return tensors;
}

TEST(WeightReader, AwqKeepsEvenOutputsInTheLowNibbles) {
  Tensors tensors = eightOutputs(1, 1);
  tensors["a.qweight"].elements = {0x75316420};
  tensors["a.qzeros"].elements = {0xfdb9eca8};
  const WeightRows rows = readerOf(tensors).read({"a.weight", 8, 1}, 0, 8);
  EXPECT_THAT(rows.codes, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(rows.zeros, ElementsAre(8, 9, 10, 11, 12, 13, 14, 15));
}

TEST(WeightReader, AwqRowsAreTransposedAndMayStraddleWords) {
  // In the first input and the first group, output n holds n. In the second it holds 15 - n.
  const std::vector<uint32_t> counting = {0x75316420, 0xfdb9eca8, 0x8ace9bdf, 0x02461357};
  std::vector<float> scales(32);
  std::iota(scales.begin(), scales.end(), 0.0F);
  const WeightReader reader = readerOf({{"a.qweight", {{"I32", {2, 2}}, counting}},
                                        {"a.qzeros", {{"I32", {2, 2}}, counting}},
                                        {"a.scales", halves({2, 16}, scales)}});
  const WeightRows rows = reader.read({"a.weight", 16, 2}, 6, 3);
  EXPECT_THAT(rows.codes, ElementsAre(6, 9, 7, 8, 8, 7));
  EXPECT_THAT(rows.zeros, ElementsAre(6, 9, 7, 8, 8, 7));
  EXPECT_THAT(rows.scales, ElementsAre(6, 22, 7, 23, 8, 24));
}

TEST(WeightReader, AZeroPointOfZeroStaysZero) {
  const WeightRows rows = readerOf(eightOutputs(2, 1)).read({"a.weight", 8, 2}, 0, 1);
  EXPECT_THAT(rows.zeros, ElementsAre(0));
  EXPECT_THAT(rows.decoded().values, ElementsAre(9, 9));
}

TEST(WeightReader, ACodeBelowItsZeroPointIsNegative) {
  Tensors tensors = eightOutputs(1, 1);
  tensors["a.qzeros"].elements = {0xffffffff};
  EXPECT_THAT(readerOf(tensors).read({"a.weight", 8, 1}, 0, 1).decoded().values, ElementsAre(-6));
}

// 6 inputs in 2 groups could also be 3 + 3. Only the config can tell.
TEST(WeightReader, TheConfigsGroupSizeRevealsAPartialLastGroup) {
  const WeightRows rows = readerOf(eightOutputs(6, 2), 4).read({"a.weight", 8, 6}, 7, 1);
  EXPECT_THAT(rows.decoded().values, ElementsAre(9, 9, 9, 9, 16, 16));
}

TEST(WeightReader, TheTensorsOverruleAGroupSizeThatTheyContradict) {
  for (const int64_t hint : {0, -1, 4, 128})
    EXPECT_EQ(readerOf(eightOutputs(8, 4), hint).formatOf({"a.weight", 8, 8}).group, 2) << hint;
}

TEST(WeightReader, ReadsRowsOfAFloatMatrixAndOfAVector) {
  const WeightReader reader = readerOf(
      {{"a.weight", halves({3, 2}, {1, 2, 3, 4, 5, 6})}, {"norm.weight", {{"BF16", {3}}, {0x3f80, 0x4000, 0xc040}}}},
      128);
  EXPECT_EQ(reader.formatOf({"a.weight", 3, 2}), (WeightFormat{FloatKind::F16, 0}));
  EXPECT_EQ(reader.formatOf({"norm.weight", 3, {}}), (WeightFormat{FloatKind::BF16, 0}));
  EXPECT_THAT(reader.read({"a.weight", 3, 2}, 1, 2).values, ElementsAre(3, 4, 5, 6));
  EXPECT_THAT(reader.read({"norm.weight", 3, {}}, 1, 2).values, ElementsAre(2, -3));
}

TEST(WeightReader, FindsAWeightUnderItsAwqNames) {
  const WeightReader reader = readerOf(eightOutputs(4, 1));
  EXPECT_TRUE(reader.contains("a.weight"));
  EXPECT_FALSE(reader.contains("b.weight"));
}

auto checking(const Tensors &tensors) {
  return [=] { readerOf(tensors, 2).formatOf({"a.weight", 8, 4}); };
}

TEST(WeightReader, AMissingTensorIsNamed) {
  EXPECT_THAT(checking({}), refuses("memory: the tensor a.weight is missing"));
  for (const char *name : {"a.qweight", "a.qzeros", "a.scales"}) {
    Tensors tensors = eightOutputs(4, 2);
    tensors.erase(name);
    EXPECT_THAT(checking(tensors), refuses(concat("the tensor ", name, " is missing")));
  }
}

TEST(WeightReader, AnotherShapeIsRefusedWithBothShapes) {
  EXPECT_THAT(checking({{"a.weight", {{"F16", {4, 8}}}}}),
              refuses("a.weight has the shape [4, 8], and the config implies [8, 4]"));
  EXPECT_THAT(checking(eightOutputs(6, 2)), refuses("a.qweight has the shape [6, 1], and the config implies [4, 1]"));
}

TEST(WeightReader, AnotherElementTypeIsRefused) {
  EXPECT_THAT(checking({{"a.weight", {{"I64", {8, 4}}}}}), refuses("a.weight holds I64"));
  Tensors tensors = eightOutputs(4, 2);
  tensors["a.qzeros"].description.dtype = "F32";
  EXPECT_THAT(checking(tensors), refuses("a.qzeros holds F32, and its format has I32 there"));
}

} // namespace
} // namespace mlac
