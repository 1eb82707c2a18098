#pragma once

#include "runtime/c/mlac.h"
#include "runtime/session/ArtifactText.h"
#include "runtime/session/RunnerPool.h"

namespace mlac::c {

struct Model {
  explicit Model(const Path &folder) : artifact(folder), text(textOf(artifact)), runners(artifact) {}

  Artifact artifact;
  ModelText text;
  mutable RunnerPool runners;
};

} // namespace mlac::c

/// Sessions share the model, so that a language with a garbage collector may close them in any order.
struct mlac_model {
  std::shared_ptr<const mlac::c::Model> shared;
};
