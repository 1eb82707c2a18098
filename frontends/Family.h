#pragma once

#include "frontends/blocks/GraphBuilder.h"

namespace mlac {

/// Writes the forward pass of the models of one `model_type`. A file in frontends/families defines one as a
/// constant, which makes it known.
class Family {
public:
  using Build = void (*)(const Config &, GraphBuilder &);

  /// `textSection` is for a wrapper: the key under which its config has the language model's.
  Family(const char *modelType, Build build, const char *textSection = nullptr) noexcept;
  Family(const Family &) = delete;
  Family &operator=(const Family &) = delete;
  ~Family() = default;

  /// Refuses a `model_type` that no family has.
  static const Family &of(const Config &config);
  /// The settings that `build` takes.
  Config textConfig(const Config &config) const;

  const Build build;

private:
  const char *modelType, *textSection;
  const Family *next;
};

} // namespace mlac
