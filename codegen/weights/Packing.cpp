// codegen/cuda/kernels/weights.cuh reads the fragments, and codegen/cpu/Linear.cpp the strips.
#include "codegen/weights/Packing.h"

#include "abi/Fragments.h"

#include <bit>
#include <cstring>

using namespace mlac::plan;

namespace mlac {
namespace {

/// Appends to one of the parts.
class Cursor {
public:
  explicit Cursor(std::vector<std::byte> &bytes) : next(bytes.data()) {}

  template <class T> void put(T value) {
    std::memcpy(next, &value, sizeof value);
    next += sizeof value;
  }
  void putFloats(FloatKind kind, std::span<const float> values) {
    narrowFloats(kind, values, next);
    next += std::ssize(values) * bytesOf(kind);
  }

private:
  std::byte *next;
};

/// A row-major array, with zeros all around.
template <class T> class Padded {
public:
  Padded(const std::vector<T> &entries, int64_t rows, int64_t columns, int64_t paddedRows, int64_t paddedColumns)
      : width(paddedColumns), entries(paddedRows * paddedColumns) {
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(entries.begin() + row * columns, columns, this->entries.begin() + row * width);
  }
  const T *operator[](int64_t row) const { return entries.data() + row * width; }

private:
  int64_t width;
  std::vector<T> entries;
};

/// Calls `visit(first channel, first column)` for each strip of each chunk, in the order of the file.
template <class Visit> void forEachChunk(int64_t rows, int64_t columns, Visit visit) {
  for (int64_t band = 0; band < rows; band += kFragmentRows)
    for (int64_t column = 0; column < columns; column += kFragmentColumns)
      for (int64_t strip = band; strip < band + kFragmentRows; strip += kStripRows)
        visit(strip, column);
}

// In a step of 16 columns, lane 4g + t holds channels 2g and 2g + 1 at columns 2t, 2t + 1, 2t + 8 and 2t + 9.
// Half h of its register r is channel 2g + r % 2, column 2t + h + 8(r / 2).

void packDenseFragments(const WeightRows &rows, FloatKind element, Cursor values) {
  const int64_t columns = roundUp(rows.columns, kFragmentColumns);
  const Padded<float> matrix(rows.values, rows.rows, rows.columns, roundUp(rows.rows, kFragmentRows), columns);
  forEachChunk(rows.rows, columns, [&](int64_t channel, int64_t column) {
    std::array<float, kStripRows * kFragmentColumns> chunk = {};
    auto *next = chunk.begin();
    for (int64_t step = column; step < column + kFragmentColumns; step += 16)
      for (int64_t lane = 0; lane < 32; ++lane)
        for (int64_t r = 0; r < 4; ++r)
          next = std::copy_n(matrix[channel + lane / 4 * 2 + r % 2] + step + lane % 4 * 2 + r / 2 * 8, 2, next);
    values.putFloats(element, chunk);
  });
}

template <uint32_t (*kWordOf)(const StepCodes &)> void packNibbleFragments(const WeightRows &rows, Cursor values) {
  const int64_t columns = roundUp(rows.columns, kFragmentColumns);
  const Padded<uint8_t> codes(rows.codes, rows.rows, rows.columns, roundUp(rows.rows, kFragmentRows), columns);
  const auto halves = [](const uint8_t *pair) { return uint32_t{pair[0]} | uint32_t{pair[1]} << 16; };
  forEachChunk(rows.rows, columns, [&](int64_t channel, int64_t column) {
    for (int64_t lane = 0; lane < 32; ++lane) {
      const uint8_t *even = codes[channel + lane / 4 * 2] + column + lane % 4 * 2;
      const uint8_t *odd = even + columns;
      for (int64_t step = 0; step < kFragmentColumns; step += 16)
        values.put(kWordOf({halves(even + step), halves(odd + step), halves(even + step + 8), halves(odd + step + 8)}));
    }
  });
}

/// A lane has two words for each step: its even channel's in the first half of the chunk, and its odd one's in the
/// second.
void packByteFragments(const WeightRows &rows, Cursor values) {
  const int64_t columns = roundUp(rows.columns, kFragmentColumns);
  const Padded<uint8_t> codes(rows.codes, rows.rows, rows.columns, roundUp(rows.rows, kFragmentRows), columns);
  forEachChunk(rows.rows, columns, [&](int64_t channel, int64_t column) {
    for (int64_t parity = 0; parity < 2; ++parity)
      for (int64_t piece = 0; piece < 32; ++piece) {
        const int64_t lane = specs::bytePieceOf(piece); // which is its own inverse
        const uint8_t *own = codes[channel + lane / 4 * 2 + parity] + column + lane % 4 * 2;
        for (int64_t step = 0; step < kFragmentColumns; step += 16)
          values.put(std::array{own[step], own[step + 8], own[step + 1], own[step + 9]});
      }
  });
}

/// For each band, group and strip: 16 scales. With 4 bits, then 16 zero points, as nibbles or as bytes.
void packGroups(const WeightRows &rows, FloatKind element, int64_t bandRows, bool asNibbles, Cursor groups) {
  const int64_t paddedRows = roundUp(rows.rows, bandRows);
  const Padded<float> scales(rows.scales, rows.rows, rows.groups(), paddedRows, rows.groups());
  const Padded<uint8_t> zeros(rows.zeros, rows.rows, rows.groups(), paddedRows, rows.groups());
  for (int64_t band = 0; band < paddedRows; band += bandRows)
    for (int64_t group = 0; group < rows.groups(); ++group)
      for (int64_t strip = band; strip < band + bandRows; strip += kStripRows) {
        std::array<float, kStripRows> stripScales = {};
        for (int64_t i = 0; i < kStripRows; ++i)
          stripScales[i] = scales[strip + i][group];
        groups.putFloats(element, stripScales);
        if (bitsOf(rows.coding) == 8)
          continue;
        for (int64_t row = strip; row < strip + kStripRows; row += asNibbles ? 2 : 1)
          groups.put(static_cast<uint8_t>(zeros[row][group] | (asNibbles ? zeros[row + 1][group] << 4 : 0)));
      }
}

/// A scale's byte has no sign and no 0, so the codes take those over.
WeightRows withPositiveScales(WeightRows rows) {
  for (int64_t index = 0; index < std::ssize(rows.scales); ++index)
    if (float &scale = rows.scales[index]; scale <= 0) {
      const int64_t first = index % rows.groups() * rows.group;
      for (uint8_t &code :
           std::span(rows.codes)
               .subspan(index / rows.groups() * rows.columns + first, std::min(rows.group, rows.columns - first)))
        code = scale == 0 ? 0 : code ^ 8U;
      scale = std::abs(scale);
    }
  return rows;
}

/// For each band, group and strip: 16 bytes, which are scales. NVFP4 has four such groups more at a band's start, each
/// with the factors of four of a strip's channels.
void packFp4Groups(const WeightRows &rows, int64_t bandRows, Cursor groups) {
  const specs::Microscaling kind = microscalingOf(rows.coding);
  const auto [shift, offset] = specs::scaleByteOf(kind);
  const int64_t paddedRows = roundUp(rows.rows, bandRows);
  const Padded<float> scales(rows.scales, rows.rows, rows.groups(), paddedRows, rows.groups());
  const Padded<float> factors(rows.factors, std::ssize(rows.factors), 1, paddedRows, 1);
  for (int64_t band = 0; band < paddedRows; band += bandRows) {
    for (int64_t quarter = 0; quarter < specs::factorBytesOf(kind); ++quarter)
      for (int64_t strip = band; strip < band + bandRows; strip += kStripRows)
        groups.putFloats(FloatKind::F32, {factors[strip + 4 * quarter], 4});
    for (int64_t group = 0; group < rows.groups(); ++group)
      for (int64_t row = band; row < band + bandRows; ++row)
        groups.put(
            static_cast<uint8_t>(std::max<int64_t>((std::bit_cast<int>(scales[row][group]) >> shift) - offset, 0)));
  }
}

/// For each strip and column, the 16 channels.
template <class T> std::vector<T> inStrips(const std::vector<T> &entries, int64_t rows, int64_t columns) {
  std::vector<T> strips(roundUp(rows, kStripRows) * columns);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      strips[(row / kStripRows * columns + column) * kStripRows + row % kStripRows] = entries[row * columns + column];
  return strips;
}

void packDenseStrips(const WeightRows &rows, FloatKind element, Cursor values) {
  values.putFloats(element, inStrips(rows.values, rows.rows, rows.columns));
}

void packByteStrips(const WeightRows &rows, Cursor values) {
  for (const uint8_t code : inStrips(rows.codes, rows.rows, rows.columns))
    values.put(code);
}

/// For each strip, group and 8 columns, a word for each of the 16 channels, with the first column lowest.
void packNibbleStrips(const WeightRows &rows, Cursor values) {
  const int64_t columns = rows.groups() * rows.group;
  const Padded<uint8_t> codes(rows.codes, rows.rows, rows.columns, roundUp(rows.rows, kStripRows),
                              columns + kCodesPerWord);
  for (int64_t strip = 0; strip < rows.rows; strip += kStripRows)
    for (int64_t group = 0; group < columns; group += rows.group)
      for (int64_t first = group; first < group + rows.group; first += kCodesPerWord)
        for (int64_t row = strip; row < strip + kStripRows; ++row) {
          // Where a group ends inside a word, the kernel ignores the rest of it.
          uint32_t word = 0;
          for (int64_t i = 0; i < kCodesPerWord; ++i)
            word |= uint32_t{codes[row][first + i]} << 4 * i;
          values.put(word);
        }
}

} // namespace

PackedBands packBands(const WeightRows &rows, Layout layout, model::Tensor type) {
  const Geometry geometry = geometryOf(layout, type);
  const int64_t bands = divideUp(rows.rows, geometry.bandRows);
  PackedBands packed = {std::vector<std::byte>(bands * geometry.valueBytes),
                        std::vector<std::byte>(bands * geometry.groupBytes)};
  const Cursor values(packed.values);
  const FloatKind element = type.floatKind();
  if (layout == Layout::Plain) {
    narrowFloats(element, rows.values, packed.values.data());
  } else if (!type.isQuantised()) {
    (layout == Layout::Fragments ? packDenseFragments : packDenseStrips)(rows, element, values);
  } else if (isFp4(type.coding())) {
    const WeightRows positive = withPositiveScales(rows);
    (layout == Layout::Fragments ? packNibbleFragments<fp4Word> : packNibbleStrips)(positive, values);
    packFp4Groups(positive, geometry.bandRows, Cursor(packed.groups));
  } else {
    if (bitsOf(type.coding()) == 8)
      (layout == Layout::Fragments ? packByteFragments : packByteStrips)(rows, values);
    else
      (layout == Layout::Fragments ? packNibbleFragments<int4Word> : packNibbleStrips)(rows, values);
    packGroups(rows, element, geometry.bandRows, /*asNibbles=*/layout == Layout::Fragments, Cursor(packed.groups));
  }
  return packed;
}

} // namespace mlac
