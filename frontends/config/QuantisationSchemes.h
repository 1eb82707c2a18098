#pragma once

#include "frontends/checkpoint/Layouts.h"

#include <functional>
#include <unordered_map>

namespace mlac {

/// One way to store a quantised layer.
struct Scheme {
  Coding coding = Coding::Int4;
  FormatHints hints;
  /// Why mlac cannot read it. That counts only if a layer of the model has this scheme: a draft's or a vision tower's
  /// may be any.
  std::optional<std::string> refusal;
};

/// The scheme that a config gives each layer. A layer is named like "model.layers.0.mlp.down_proj".
class Schemes {
public:
  using LayerTest = std::function<bool(const std::string &layer)>;

  /// Leaves layers in floats, whatever else covers them.
  void skip(LayerTest test) { skips.push_back(std::move(test)); }
  /// No `scheme` leaves the layer in floats. This wins over any test of `assign`.
  void assignByName(const std::string &layer, const std::optional<Scheme> &scheme);
  /// The first test that holds decides.
  void assign(LayerTest test, Scheme scheme) { rules.emplace_back(std::move(test), std::move(scheme)); }
  void assignToOthers(Scheme scheme);

  /// Null for a layer in floats. Refuses a scheme that mlac cannot read.
  const Scheme *promisedFor(const std::string &layer) const;
  FormatHints commonHints() const { return others ? others->hints : FormatHints(); }
  /// For a layer whose tensors have `coding`. They decide, so it has hints even if the config would leave it out.
  /// Nothing where the common ones serve.
  std::optional<FormatHints> hintsFor(const std::string &layer, Coding coding) const;

  /// Whether the checkpoint was made for activations that are rounded to FP8 as they come.
  bool expectsFp8Activations = false;

private:
  const Scheme *assignedTo(const std::vector<std::string> &spellings) const;

  std::vector<LayerTest> skips;
  std::unordered_map<std::string, std::optional<Scheme>> byName;
  std::vector<std::pair<LayerTest, Scheme>> rules;
  std::optional<Scheme> others;
};

} // namespace mlac
