#include "abi/HandOver.h"
#include "codegen/weights/Packing.h"
#include "test/unit/RepackKernels.h"

#include <gmock/gmock.h>

#include <random>

namespace mlac {
namespace {

using Bytes = std::vector<std::byte>;

WeightRows randomRows(const RepackCase &each, std::mt19937 &random) {
  WeightRows rows(each.rows, each.columns, each.group, each.coding);
  const auto draw = [&](auto &entries, int count, int first) {
    std::ranges::generate(entries, [&] { return first + random() % count; });
  };
  draw(rows.values, 250, 1);
  draw(rows.codes, each.coding == Coding::Fp8 ? 256 : 16, 0);
  draw(rows.scales, 250, 1);
  draw(rows.zeros, 16, 0);
  draw(rows.factors, 250, 1);
  return rows;
}

void append(Bytes &to, const PackedBands &packed) {
  to.insert(to.end(), packed.values.begin(), packed.values.end());
  to.insert(to.end(), packed.groups.begin(), packed.groups.end());
}

TEST(Repack, GivesTheBitsOfPackingAndSkipsWhatIsHeld) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<model::ModelDialect>();
  const std::array places = {kNotHeld, 7, kNotHeld};
  constexpr std::byte kUntouched{0x5a};
  for (size_t index = 0; const RepackCase &each : kRepackCases) {
    const model::Tensor type = mlir::RankedTensorType::get(
        {each.rows, each.columns},
        model::floatType(mlir::Builder(&context), each.coding == Coding::Int4 ? FloatKind::F16 : FloatKind::F32),
        model::encodingOf(&context, each.coding, each.group));
    std::mt19937 random(index);
    Bytes strips, wanted;
    for (const int place : places) {
      const WeightRows rows = randomRows(each, random);
      append(strips, packBands(rows, plan::Layout::Strips, type));
      if (place == kNotHeld)
        append(wanted, packBands(rows, plan::Layout::Fragments, type));
      else
        wanted.resize(wanted.size() + plan::geometryOf(plan::Layout::Fragments, type).matrixBytes(), kUntouched);
    }
    Bytes fragments(wanted.size(), kUntouched);
    runRepack(index, places.size(), strips.data(), places.data(), fragments.data());
    EXPECT_EQ(std::ranges::mismatch(fragments, wanted).in2 - wanted.begin(), wanted.size()) << "case " << index;
    ++index;
  }
}

} // namespace
} // namespace mlac
