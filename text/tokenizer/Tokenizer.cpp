#include "text/tokenizer/Tokenizer.h"

#include "support/Json.h"
#include "text/tokenizer/AddedTokens.h"
#include "text/tokenizer/Bpe.h"
#include "text/tokenizer/Nfc.h"
#include "text/tokenizer/PreTokenizer.h"
#include "text/tokenizer/Utf8.h"

namespace mlac {
namespace {

/// Positions in a piece are 32 bits wide, and normalising can triple a text.
constexpr size_t kMaxTextBytes = 512 * kMiB;
constexpr size_t kMaxTemplateEntries = 64;

bool asksForNfc(const Setting &normalizer) {
  const std::vector<Setting> steps = normalizer.steps("normalizers");
  for (const Setting &step : steps)
    if (step.type() != "NFC")
      step["type"].unsupported("NFC");
  return !steps.empty();
}

void checkDecoder(const Setting &decoder) {
  for (const Setting &step : decoder.steps("decoders"))
    if (step.type() != "ByteLevel")
      step["type"].unsupported("ByteLevel");
}

/// The ids that the post-processor puts around a text.
struct Frame {
  void wrap(const Setting &step, const Vocabulary &vocabulary) {
    if (step.type() == "ByteLevel") // it only moves offsets
      return;
    if (step.type() != "TemplateProcessing")
      step["type"].unsupported("ByteLevel and TemplateProcessing");

    std::vector<int32_t> before;
    int texts = 0;
    for (const Setting &entry : step["single"].list(kMaxTemplateEntries)) {
      if (entry["Sequence"].isSet()) {
        ++texts;
        continue;
      }
      const std::string &name = entry["SpecialToken"]["id"].text();
      for (const Setting &id : step["special_tokens"][name]["ids"].list(kMaxTemplateEntries))
        (texts == 0 ? before : suffix).push_back(id.index(vocabulary.size()));
    }
    if (texts != 1)
      step["single"].mustBe("a template with one Sequence");
    prefix.insert(prefix.begin(), before.begin(), before.end());
  }

  std::vector<int32_t> prefix, suffix;
};

} // namespace

struct Tokenizer::Parts {
  explicit Parts(const Setting &file)
      : normalises(asksForNfc(file["normalizer"])), preTokenizer(file["pre_tokenizer"]),
        vocabulary(file["model"]["vocab"]), bpe(file["model"], vocabulary) {
    checkDecoder(file["decoder"]);
    if (file["added_tokens"].isSet())
      readAddedTokens(file["added_tokens"]);
    for (const Setting &step : file["post_processor"].steps("processors"))
      frame.wrap(step, vocabulary);
  }

  void readAddedTokens(const Setting &list) {
    std::vector<AddedToken> raw, normal;
    for (const Setting &entry : list.list(Vocabulary::kMaxTokens)) {
      const std::string &content = entry["content"].text();
      if (content.empty())
        continue;
      if (content.size() > AddedTokens::kMaxContentBytes)
        entry["content"].mustBe(concat("at most ", AddedTokens::kMaxContentBytes, " bytes long"));
      const bool special = entry["special"].flag();
      const bool isNormalised = entry["normalized"].flag(!special);
      const std::string text = isNormalised && normalises ? toNfc(content) : content;
      (isNormalised ? normal : raw)
          .push_back({text, vocabulary.add(content, text, special), entry["lstrip"].flag(), entry["rstrip"].flag(),
                      entry["single_word"].flag()});
    }
    rawTokens = AddedTokens(raw);
    normalTokens = AddedTokens(normal);
  }

  /// Appends their ids, and calls `encodeRest` with each normalised stretch between them and its guard, unless that is
  /// `known`. Normalising is slow too, so a tokenizer that does so looks its stretches up before.
  template <class EncodeRest>
  void cutAtAddedTokens(std::string_view text, const MarkerGuard &guard, const EncodingCache::Scope &known,
                        std::vector<int32_t> &ids, const EncodeRest &encodeRest) const {
    std::string normal;
    std::vector<std::string_view> stretches;
    rawTokens.encode(text, guard, ids, [&](std::string_view raw) {
      if (!normalises)
        return normalTokens.encode(raw, guard, ids, [&](std::string_view plain) {
          known.recall(plain, guard, ids, [&] { encodeRest(plain, guard.within(plain)); });
        });
      known.recall(raw, guard, ids, [&] {
        const MarkerGuard inner = guard.normalise(raw, normal, stretches);
        normalTokens.encode(normal, inner, ids,
                            [&](std::string_view plain) { encodeRest(plain, inner.within(plain)); });
      });
    });
  }

  void encodePlain(std::string_view plain, const MarkerGuard &guard, std::vector<int32_t> &ids) const {
    std::string storage;
    const std::vector<std::string_view> pieces = preTokenizer.split(plain, storage);
    if (storage.empty())
      return bpe.encode(pieces, guard, ids);
    // Some pieces have been copied, and no longer show where they were.
    for (const std::string_view &piece : pieces)
      bpe.encode({&piece, 1}, guard.overAllOf(piece), ids);
  }

  bool normalises;
  PreTokenizer preTokenizer;
  Vocabulary vocabulary;
  Bpe bpe;
  /// Those that are sought before the text is normalised, and after.
  AddedTokens rawTokens, normalTokens;
  Frame frame;
};

Tokenizer::Tokenizer(std::string_view json, const std::string &origin) {
  if (std::ssize(json) > kMaxFileBytes)
    fail(origin, " has ", formatBytes(std::ssize(json)), ", and the limit is ", formatBytes(kMaxFileBytes));
  const Json document = parseJsonObject(json, origin);
  try {
    const Setting file(document);
    Bpe::checkSupported(file["model"]);
    parts = std::make_shared<Parts>(file);
  } catch (const Error &error) {
    fail(origin, ": ", error.what());
  }
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const MarkerGuard &guard,
                                       const EncodingCache::Scope &known) const {
  if (text.size() > kMaxTextBytes)
    fail("the text has ", formatBytes(std::ssize(text)), ", and the limit is ", formatBytes(kMaxTextBytes));
  if (const std::optional<size_t> offset = findInvalidUtf8(text))
    fail("the text is not valid UTF-8 at byte ", *offset, "; convert it to UTF-8");

  std::vector<int32_t> ids;
  parts->cutAtAddedTokens(text, guard, known, ids, [&](std::string_view plain, const MarkerGuard &plainGuard) {
    parts->encodePlain(plain, plainGuard, ids);
  });
  return ids;
}

std::vector<int32_t> Tokenizer::addedTokensIn(std::string_view text) const {
  std::vector<int32_t> ids;
  parts->cutAtAddedTokens(text, {}, {}, ids, [](std::string_view, const MarkerGuard &) {});
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, Specials specials) const {
  std::string bytes;
  for (const int32_t id : ids)
    if (specials == Specials::Keep || !isSpecial(id))
      bytes += bytesOf(id);
  return repairUtf8(bytes);
}

int32_t Tokenizer::size() const { return parts->vocabulary.size(); }

std::string_view Tokenizer::bytesOf(int32_t id) const { return parts->vocabulary[id].bytes; }

std::string_view Tokenizer::spellingOf(int32_t id) const { return parts->vocabulary[id].spelling; }

std::optional<int32_t> Tokenizer::idOf(std::string_view spelling) const {
  return parts->vocabulary.find(std::string(spelling));
}

bool Tokenizer::isSpecial(int32_t id) const { return parts->vocabulary[id].special; }

std::span<const int32_t> Tokenizer::prefix() const { return parts->frame.prefix; }

std::span<const int32_t> Tokenizer::suffix() const { return parts->frame.suffix; }

} // namespace mlac
