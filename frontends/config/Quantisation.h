#pragma once

#include "frontends/checkpoint/WeightReader.h"
#include "frontends/config/Config.h"
#include "frontends/config/QuantisationSchemes.h"

namespace mlac {

/// What a config says of how the weights are stored. Where the tensors are at hand they decide instead.
class Quantisation {
public:
  /// Falls back on the settings files that quantisers leave in `folder`. Refuses a method that mlac does not read.
  Quantisation(const Config &config, const Path &folder);

  FormatHints hints() const { return schemes->commonHints(); }
  /// The result may outlive this.
  LayerHints layerHints() const;
  WeightFormat floatFormat() const { return {element}; }
  /// The format of a projection inside a layer. Refuses one that mlac does not read.
  WeightFormat projectionFormat(const WeightName &weight) const;
  bool hasActOrder(const WeightName &weight) const;
  bool expectsFp8Activations() const { return schemes->expectsFp8Activations; }

private:
  FloatKind element;
  std::shared_ptr<const Schemes> schemes;
};

} // namespace mlac
