// Hands one of the targets to libFuzzer.
//
//   mlac-fuzzer                                   lists the targets
//   mlac-fuzzer --target=NAME --seeds=FOLDER      writes its seeds there
//   mlac-fuzzer --target=NAME [ARGUMENT]...       runs libFuzzer, which ignores what starts with two dashes
#include "support/Error.h"
#include "support/File.h"
#include "test/fuzz/Mutator.h"
#include "test/fuzz/Target.h"

#include <algorithm>
#include <iostream>
#include <optional>

using namespace mlac;

namespace {

fuzz::Target &chosen() {
  static fuzz::Target target;
  return target;
}

std::optional<std::string> valueOf(std::string_view flag, std::span<char *> arguments) {
  for (const std::string_view argument : arguments)
    if (argument.starts_with(flag))
      return std::string(argument.substr(flag.size()));
  return std::nullopt;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's interface.

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

extern "C" int LLVMFuzzerInitialize(int *argc, char ***argv) {
  const std::span<char *> arguments(*argv, *argc);
  const std::optional<std::string> name = valueOf("--target=", arguments);
  const std::vector<fuzz::Target> targets = fuzz::allTargets();
  const auto found = std::ranges::find(targets, name.value_or(""), &fuzz::Target::name);
  if (found == targets.end()) {
    for (const fuzz::Target &target : targets)
      std::cout << target.name << '\n';
    std::exit(name ? 2 : 0); // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
  chosen() = *found;
  if (const std::optional<Path> folder = valueOf("--seeds=", arguments)) {
    for (size_t i = 0; i < found->seeds.size(); ++i)
      writeFile(*folder / concat("seed-", i), found->seeds[i]);
    std::exit(0); // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    chosen().exercise({reinterpret_cast<const char *>(data), size});
  } catch (const Error &refusal) {
    fuzz::require(*refusal.what() != '\0', "a refusal gives its cause");
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize, unsigned seed) {
  if (seed % 2 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  char *bytes = reinterpret_cast<char *>(data);
  return fuzz::mutate({bytes, size}, chosen().seeds, seed).copy(bytes, maxSize);
}

// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
