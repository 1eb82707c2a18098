#include "text/tokenizer/OrderedJson.h"

#include "test/unit/Refuses.h"

namespace mlac {
namespace {

auto strictly(const std::string &text) {
  return [=] { return parseStrictOrderedObject(text, "the body", {}); };
}

TEST(StrictOrderedJson, KeepsTheOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(strictly(R"({"z": [0, -3, 1.5, {}], "a": {"b": null, "": true}, "t": "// \u00e9", "z": [7, []]})")().dump(),
            R"({"z":[7,[]],"a":{"b":null,"":true},"t":"// é"})");
}

TEST(StrictOrderedJson, TakesOnlyOneObjectWithoutComments) {
  for (const std::string text : {"", "{", "{}{}", "{} // c", "{\"a\":1e999}", "{\"a\":\"\xc3\"}"})
    EXPECT_THAT(strictly(text), refuses("the body is not valid JSON")) << text;
  EXPECT_THAT(strictly(std::string("{}\0", 3)), refuses("NUL"));
  EXPECT_THAT(strictly(std::string("\xff\xfe{\0", 4)), refuses("UTF-16"));
  EXPECT_THAT(strictly("[1, 2]"), refuses("the body must hold a JSON object, not [1,2]"));
}

TEST(StrictOrderedJson, HasLimitsAndEndsAtAStop) {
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
