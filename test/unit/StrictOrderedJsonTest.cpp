#include "text/tokenizer/StrictOrderedJson.h"

#include "support/StrictJson.h"
#include "test/unit/Refuses.h"

#include <random>
#include <sstream>

namespace mlac {
namespace {

/// `dump` hides the types of whole numbers.
std::string spelt(const OrderedJson &value) {
  std::string text = value.dump();
  for (const OrderedJson &leaf : value.flatten())
    text += concat(' ', static_cast<int>(leaf.type()));
  return text;
}

template <class Parse> std::string outcomeOf(const Parse &parse) {
  try {
    return spelt(parse());
  } catch (const Error &error) {
    return error.what();
  }
}

/// Returns whether the text is accepted.
bool expectAsTheLibrary(const std::string &text) {
  const std::string expected = outcomeOf([&] {
    parseStrictJsonObject(text, "the body", {});
    return parseOrdered(text);
  });
  const std::vector<char> exact(text.begin(), text.end()); // a sanitizer sees a read past its end
  EXPECT_EQ(outcomeOf([&] { return parseStrictOrderedObject({exact.data(), exact.size()}, "the body", {}); }), expected)
      << text.substr(0, 200);
  return expected.starts_with('{');
}

const std::string kSample = R"({"z": [0, 10, -3, 1.5e+3, 18446744073709551615, [], {}], "a": {"b": null, "": true},)"
                            R"( "t": "\u00e9\ud83d\uDE00 é€ \"\\\/\b\f\n\r\t\u0000", "z": [7, false]})";

TEST(StrictOrderedJson, AgreesWithTheLibraryOnOddValues) {
  std::istringstream values("01|00|-0|-|+1|1.|.5|1e|1E2|1e999|0x1|1 2|1,|,1||NaN|tru|nullx|1/**/|\f1|[1}|"
                            "18446744073709551616|-9223372036854775809|"
                            R"("\ud800"|"\udc00"|"\ud800\u0041"|"\ud800\ud800"|"\u12"|"\u+123"|"\u-123"|"\u0x12"|"\a"|)"
                            "\"\t\"|\"\x7f\"|\"\xc3\"|\"\xc3\\u0080\"|\"\xc0\x80\"|\"\xed\xa0\x80\"|\"12345678\xff\"");
  for (std::string value; std::getline(values, value, '|');) {
    expectAsTheLibrary("{\"a\":" + value + "}");
    expectAsTheLibrary("{\"a\":[" + value + "]}");
    expectAsTheLibrary("{" + value + ":1}");
  }
  for (const std::string &text : std::vector<std::string>{"[]", "{}{}", " {}\r\n", "\xef\xbb\xbf{}", {"{}\0", 3}})
    expectAsTheLibrary(text);
}

TEST(StrictOrderedJson, AgreesWithTheLibraryOnDamagedText) {
  EXPECT_TRUE(expectAsTheLibrary(kSample));
  for (size_t size = 0; size < kSample.size(); ++size)
    EXPECT_FALSE(expectAsTheLibrary(kSample.substr(0, size)));
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat
  int accepted = 0;
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    std::string text = kSample;
    const char byte = round % 4 == 0 ? static_cast<char>(random()) : kSample[random() % kSample.size()];
    text.replace(random() % text.size(), random() % 3, random() % 2, byte);
    accepted += expectAsTheLibrary(text) ? 1 : 0;
  }
  EXPECT_GT(accepted, 500);
}

TEST(StrictOrderedJson, HasTheSameLimitsAndEndsAtAStop) {
  const auto parsing = [](const std::string &list, const std::stop_token &stop = {}) {
    return [=] { return parseStrictOrderedObject("{\"a\":" + list + "}", "the body", stop); };
  };
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_NO_THROW(parsing(nested(kMaxJsonDepth - 1))());
  EXPECT_THAT(parsing(nested(kMaxJsonDepth)), refuses("nests deeper"));
  const auto lists = [](int64_t count) { return Json(std::vector(count, Json::array())).dump(); };
  EXPECT_NO_THROW(parsing(lists(kMaxJsonContainers - 2))());
  EXPECT_THAT(parsing(lists(kMaxJsonContainers - 1)), refuses("objects and lists"));
  const auto source = std::make_unique<std::stop_source>();
  source->request_stop();
  EXPECT_THROW(parsing("[1]", source->get_token())(), Error);
}

} // namespace
} // namespace mlac
