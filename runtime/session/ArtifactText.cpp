#include "runtime/session/ArtifactText.h"

#include "text/chat/TextSettings.h"

namespace mlac {

ModelText textOf(const Artifact &artifact) {
  const Manifest &manifest = artifact.manifest();
  TextFiles files = {artifact.folder() / kTextFolder, {}};
  for (const char *name : kTextFileNames)
    if (manifest.files.contains(textFile(name)))
      files.contents[name] = artifact.read(textFile(name));
  return ModelText(files, manifest.model.empty() ? canonical(artifact.folder()).filename().string() : manifest.model,
                   artifact.plan().endTokens);
}

} // namespace mlac
