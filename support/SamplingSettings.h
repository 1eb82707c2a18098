#pragma once

#include "support/Error.h"

namespace mlac {

/// The numbers that steer sampling, as a checkpoint's files give them and the runtime takes them.
struct SamplingSettings {
  float temperature = 0;
  int topK = 0;
  float topP = 1, minP = 0;
  float repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0;

  static void expectWithin(const char *name, float value, float least, float most) {
    if (!(value >= least) || !(value <= most))
      fail(name, " must be from ", least, " to ", most, ", not ", value);
  }

  /// Refuses a value outside its range, under the name that the OpenAI API has for it.
  void check() const {
    expectWithin("temperature", temperature, 0, 1000);
    expectWithin("top_p", topP, 0, 1);
    expectWithin("min_p", minP, 0, 1);
    expectWithin("repetition_penalty", repetitionPenalty, 0.001F, 1000);
    expectWithin("presence_penalty", presencePenalty, -2, 2);
    expectWithin("frequency_penalty", frequencyPenalty, -2, 2);
    if (topK < 0)
      fail("top_k must not be negative; 0 keeps all tokens");
  }
};

} // namespace mlac
