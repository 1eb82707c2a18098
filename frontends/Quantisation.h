#pragma once

#include "frontends/Config.h"
#include "frontends/checkpoint/Layouts.h"

#include <functional>

namespace mlac {

/// What a config says of how the weights are stored. Where the tensors are at hand they decide instead.
class Quantisation {
public:
  /// Falls back on the settings files that quantisers leave in `folder`. Refuses a format that mlac does not read.
  Quantisation(const Config &config, const Path &folder);

  const FormatHints &hints() const { return promised; }
  WeightFormat floatFormat() const { return {element}; }
  /// The format of a projection inside a layer.
  WeightFormat projectionFormat(const WeightName &weight) const;

private:
  void readAwq(const Config &settings);
  void readGptq(const Config &settings);
  void readFp8(const Config &settings);
  void readCompressedTensors(const Config &settings);
  void readScheme(const Config &weights);
  void readGroup(const Config &settings, const char *key, int64_t fallback);
  void readBlock(const Config &settings, const char *key);
  void skipByFragment(const std::vector<std::string> &fragments);

  FloatKind element = FloatKind::F16;
  Coding coding = Coding::Int4;
  FormatHints promised;
  std::vector<std::function<bool(const std::string &weightName)>> skips;
};

} // namespace mlac
