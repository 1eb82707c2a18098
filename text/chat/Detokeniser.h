#pragma once

#include "text/chat/ModelText.h"
#include "text/chat/TextStream.h"

#include <algorithm>

namespace mlac {

/// Turns generated tokens into text as they come, and finds the stop strings. One may span tokens, or be a special
/// token that the text leaves out. Without a tokenizer there is no text. Copies share the tables and the stop strings.
class Detokeniser {
public:
  /// Refuses stop strings where the model has no tokenizer.
  /// The `kept` tokens are part of the text even if they are special.
  Detokeniser(const ModelText &model, const std::vector<std::string> &stops, Tokenizer::Specials specials,
              std::vector<int> kept = {})
      : stream(stops), specials(specials), kept(std::move(kept)) {
    if (model.hasTokenizer() || !stops.empty())
      tokenizer = model.tokenizer();
  }

  /// What the token adds to the text.
  std::string_view bytesOf(int token) const { return !tokenizer || hides(token) ? "" : tokenizer->bytesOf(token); }
  /// Returns the text that has become certain.
  std::string push(int token) {
    return tokenizer && hides(token) ? stream.pushHidden(tokenizer->bytesOf(token)) : stream.push(bytesOf(token));
  }
  /// Ends the text, and returns what was held back.
  std::string finish() { return stream.finish(); }

  bool stopped() const { return stream.stopped(); }
  /// The index of the stop string that ended the text.
  std::optional<size_t> stop() const { return stream.stop(); }

private:
  bool hides(int token) const {
    return specials == Tokenizer::Specials::Skip && tokenizer && tokenizer->isSpecial(token) &&
           std::ranges::find(kept, token) == kept.end();
  }

  std::optional<Tokenizer> tokenizer;
  TextStream stream;
  Tokenizer::Specials specials;
  std::vector<int> kept;
};

} // namespace mlac
