// Reads a JSON object {"texts": [...]} from a file, and prints what a tokenizer makes of each text.
#include "support/Error.h"
#include "support/Json.h"
#include "text/tokenizer/Tokenizer.h"

#include <iostream>

using namespace mlac;

namespace {

Json describe(const Tokenizer &tokenizer, const Json &texts) {
  Json results = Json::array();
  for (const Json &text : texts) {
    const std::vector<int32_t> ids = tokenizer.encode(text.get_ref<const std::string &>());
    results.push_back({{"ids", ids},
                       {"decoded", tokenizer.decode(ids)},
                       {"without_specials", tokenizer.decode(ids, Tokenizer::Specials::Skip)}});
  }
  return results;
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: tokenize TOKENIZER.json TEXTS.json\n";
    return 2;
  }
  try {
    const Tokenizer tokenizer(readFile(argv[1], Tokenizer::kMaxFileBytes), argv[1]);
    std::cout << describe(tokenizer, readJsonObject(argv[2], kGiB).at("texts"));
  } catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
