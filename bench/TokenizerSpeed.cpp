// Times loading a tokenizer, and encoding the given files and some texts that are hard on BPE or on patterns.
// Each is repeated to two lengths, 16 times apart, so a rate that falls as far would show quadratic time.
#include "support/Error.h"
#include "support/File.h"
#include "text/tokenizer/Tokenizer.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>

using namespace mlac;

namespace {

constexpr int64_t kShortBytes = 128 * kKiB, kLongBytes = 2 * kMiB;

double medianSeconds(const std::function<void()> &work) {
  std::array<double, 3> seconds{};
  for (double &run : seconds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    run = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[1];
}

struct Sample {
  std::string name, unit, ending;
};

double megabytesPerSecond(const Tokenizer &tokenizer, const Sample &sample, int64_t bytes) {
  std::string text;
  while (std::ssize(text) < bytes)
    text += sample.unit;
  text += sample.ending;
  return static_cast<double>(text.size()) / 1e6 / medianSeconds([&] { tokenizer.encode(text); });
}

void measure(const Path &tokenizerFile, std::span<char *> textFiles) {
  const std::string json = readFile(tokenizerFile, Tokenizer::kMaxFileBytes);
  Tokenizer tokenizer(json, tokenizerFile.string());
  std::printf("loading: %.3f s\n", medianSeconds([&] { tokenizer = Tokenizer(json, tokenizerFile.string()); }));

  std::vector<Sample> samples = {{"one letter", "a", ""},
                                 {"one capital", "A", ""},
                                 {"spaces", " ", ""},
                                 {"spaces, then a digit", " ", "1"},
                                 {"dots", ".", ""},
                                 {"line feeds", "\n", "a"},
                                 {"a piece for each byte", "a1.\n", ""},
                                 {"digits", "1234567890", ""},
                                 {"Chinese", "春眠不觉晓，处处闻啼鸟。", ""},
                                 {"combining marks", "\u0301\u0323", ""}};
  for (const char *file : textFiles) {
    samples.push_back({Path(file).filename().string(), readFile(file, kLongBytes), ""});
    if (samples.back().unit.empty())
      fail(file, " is empty");
  }
  std::printf("%-24s %10s %10s\n", "MB/s", "128 KiB", "2 MiB");
  for (const Sample &sample : samples)
    std::printf("%-24s %10.1f %10.1f\n", sample.name.c_str(), megabytesPerSecond(tokenizer, sample, kShortBytes),
                megabytesPerSecond(tokenizer, sample, kLongBytes));
}

} // namespace

int main(int argc, char **argv) {
  if (argc < 2) {
    std::fputs("usage: tokenizer-speed TOKENIZER.json [TEXT_FILE...]\n", stderr);
    return 2;
  }
  try {
    measure(argv[1], {argv + 2, argv + argc});
  } catch (const Error &error) {
    std::fprintf(stderr, "tokenizer-speed: %s\n", error.what());
    return 1;
  }
  return 0;
}
