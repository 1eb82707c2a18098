// What has no counterpart in Jinja2: errors, limits and transformers' additions. test/e2e/test_chat_templates.py
// compares the language itself with Jinja2.
#include "text/jinja/Template.h"
#include "test/unit/Refuses.h"

#include <nlohmann/json.hpp>

#include <pthread.h>

#include <functional>
#include <thread>

namespace mlac::jinja {
namespace {

using Variables = nlohmann::ordered_json;

std::string render(const std::string &source, const Variables &variables = Variables::object(),
                   const Limits &limits = {}) {
  return Template(source, "t.jinja").render(variables, limits);
}

/// The message of the refusal.
std::string refusal(const std::string &source, const Variables &variables = Variables::object(),
                    const Limits &limits = {}) {
  try {
    return "not refused: " + render(source, variables, limits).substr(0, 100);
  } catch (const Error &error) {
    return error.what();
  }
}

std::string repeated(const std::string &text, int times) {
  std::string result;
  while (times-- > 0)
    result += text;
  return result;
}

using testing::HasSubstr;

TEST(Template, MessagesAreNeverEvaluated) {
  const std::string text = "{{ 7 * 7 }} {% if %} {# x #} {0} %s \\n {{ raise_exception('no') }}";
  const std::string source = "{% macro m(x) %}{{ x }}{% endmacro %}{% set kept %}{{ text }}{% endset %}"
                             "{{ text }}{{ m(text) }}{{ kept }}{{ '%s' % text }}{{ '{}'.format(text) }}";
  EXPECT_EQ(render(source, {{"text", text}}), repeated(text, 5));
}

TEST(Template, AGenerationBlockWritesItsBodyInAScopeOfItsOwn) {
  EXPECT_EQ(render("{% set a = 1 %}\n  {% generation %}\n{% set a = 2 %}{{ a }}{% endgeneration %}\n{{ a }}"), "21");
}

TEST(Template, StrftimeNowGivesTheLocalTime) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    std::tm time = {};
    char text[64];
    return std::string(text, std::strftime(text, sizeof text, "%d %b %Y 年 %%", localtime_r(&now, &time)));
  };
  const std::string before = today(), text = render("{{ strftime_now('%d %b %Y 年 %%%z') }}");
  EXPECT_THAT(text, testing::AnyOf(before, today()));
}

TEST(Template, RaiseExceptionIsARejectionWithOnlyItsMessage) {
  EXPECT_THAT([] { render("a\n{{ raise_exception('Roles must ' ~ 'alternate') }}"); },
              testing::ThrowsMessage<Rejection>(testing::StrEq("Roles must alternate")));
}

TEST(Template, RefusesAFeatureByNameAndLine) {
  const std::pair<std::string, std::string> cases[] = {
      {"{{ 'a' | wordwrap }}", "the filter 'wordwrap'"},  {"{{ ['a'] | map('urlize') | list }}", "the filter 'urlize'"},
      {"{{ 1 is prime }}", "the test 'prime'"},           {"{{ 'a'.encode() }}", "the method 'encode'"},
      {"{{ lipsum() }}", "the function 'lipsum'"},        {"{% include 'other' %}", "the tag 'include'"},
      {"{% block a %}{% endblock %}", "the tag 'block'"}, {"{{ '%#x' % 1 }}", "the format '%#'"},
      {"{{ '\\N{DASH}' }}", "the escape \\N{...}"},       {"{{ 2 ** 64 }}", "arithmetic on integers beyond 64 bits"},
      {"{{ {}.items }}", "printing the method 'items'"}};
  for (const auto &[source, feature] : cases)
    EXPECT_EQ(refusal("one\r\n{# two\n #}" + source), "t.jinja: line 3: " + feature + " is not supported");
}

TEST(Template, AFeatureThatIsNeverReachedDoesNoHarm) {
  EXPECT_EQ(render("{% if tools %}{{ tools | pprint }}{% include 'a' %}{% endif %}fine"), "fine");
}

TEST(Template, AFaultGivesItsCauseAndLine) {
  const std::pair<std::string, std::string> cases[] = {
      {"\n{% if a %}\n\n", "line 2: the block is not closed with 'endif'"},
      {"{% for a in b %}\n{% endif %}", "line 2: 'endif' does not belong to the innermost open block"},
      {"\n{{ 'a }}\n\n", "line 2: the string is not closed"},
      {"\n{{ a +\n}}", "line 3: expected an expression, not '}}'"},
      {"{% break %}", "line 1: 'break' is outside a loop"},
      {"\n\xe9", "line 2: this is not UTF-8; save the template as UTF-8"},
      {"\n{{ tools.a }}", "line 2: cannot look inside the undefined 'tools'"},
      {"{% macro m() %}\n{{ 'a' + none }}{% endmacro %}\n{{ m() }}", "line 2: cannot apply '+' to a string and none"},
      {"{% macro m() %}a{% endmacro %}\n\n{{ m() + 1 }}", "line 3: cannot apply '+' to a string and an integer"},
      {"{{ [].append(1) }}", "line 1: the method 'append' would change a list, which a template may not do"},
      {"{{ [].strip() }}", "line 1: a list has no method 'strip'"},
      {"{{ 'a' | trim(a=1) }}", "line 1: unexpected argument 'a' for 'trim'"}};
  for (const auto &[source, message] : cases)
    EXPECT_EQ(refusal(source), "t.jinja: " + message);
}

TEST(Template, RefusesVariablesThatItCannotHold) {
  EXPECT_THAT(refusal("{{ a }}", {{"a", "\xff"}}), HasSubstr("not UTF-8"));
  EXPECT_THAT(refusal("", Variables::array()), HasSubstr("must be an object"));
  const auto nested = [](int depth) {
    return Variables::parse(repeated("{\"a\":", depth) + "1" + repeated("}", depth));
  };
  EXPECT_EQ(render("{{ a | tojson | length }}", nested(kMaxValueDepth)), "694");
  EXPECT_THAT(refusal("{{ a }}", nested(kMaxValueDepth + 1)), HasSubstr("limit of 100 levels"));
}

TEST(Template, LimitsItsSource) {
  EXPECT_EQ(render(std::string(kMaxSourceBytes, 'a')).size(), kMaxSourceBytes);
  EXPECT_THAT(refusal(std::string(kMaxSourceBytes + 1, 'a')), HasSubstr("262145 bytes, and the limit is 262144"));
}

TEST(Template, RefusesWhatWouldTakeTooMuchMemory) {
  const std::string doubling = "{% set n = namespace(a=start) %}{% for i in range(99) %}{% set n.a = n.a + n.a %}"
                               "{% endfor %}";
  for (const char *huge : {"'ab' * 2 ** 62", "'a'.center(2 ** 40)", "'%9999999999s' % 1", "'{:9999999999}'.format(1)",
                           "[1] | tojson(indent=2 ** 40)", "'a' | indent(2 ** 40)"})
    EXPECT_THAT(refusal(concat("{{ ", huge, " }}")), HasSubstr("limit of 33554432 bytes")) << huge;
  EXPECT_THAT(refusal("{{ [1, 2] * 2 ** 62 }}"), HasSubstr("limit of 1048576 items"));
  EXPECT_THAT(refusal("{{ [1] | batch(2 ** 62, 0) }}"), HasSubstr("limit of 1048576 items"));
  EXPECT_THAT(refusal("{{ range(2 ** 62) }}"), HasSubstr("limit of 100000 items"));

  const Limits small = {.memoryBytes = 1 << 20, .textBytes = 1 << 16, .items = 1 << 10};
  const Variables none = Variables::object();
  EXPECT_THAT(refusal(doubling, {{"start", "a"}}, small), HasSubstr("limit of 65536 bytes"));
  EXPECT_THAT(refusal(doubling, {{"start", {1}}}, small), HasSubstr("limit of 1024 items"));
  EXPECT_THAT(refusal("{% for i in range(65537) %}a{% endfor %}", none, small), HasSubstr("limit of 65536 bytes"));
  EXPECT_THAT(refusal("{% for i in range(99) %}{% set a = 'a' * 60000 %}{% endfor %}", none, small),
              HasSubstr("limit of 1048576 bytes of memory"));
}

TEST(Template, RefusesWhatWouldTakeTooLong) {
  // Each list holds the one before twice, so walking the last takes 2^60 steps.
  const std::string shared =
      "{% set n = namespace(a=()) %}{% for i in range(60) %}{% set n.a = (n.a, n.a) %}{% endfor %}";
  const std::string sources[] = {
      "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
      "{% macro m(a) %}{% if a %}{{ m(a - 1) }}{{ m(a - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
      "{% set text = 'a' * 99999 %}{% for i in range(999) %}{{ 'b' in text }}{% endfor %}",
      "{{ ('a' * 99999).rfind('b' + 'a' * 9999) }}",
      "{{ range(9999) | unique | list | length }}",
      shared + "{{ n.a == n.a }}",
      shared + "{{ n.a }}",
      shared + "{{ n.a | tojson }}",
      shared + "{{ {n.a: 1} | length }}"};
  for (const std::string &source : sources)
    EXPECT_THAT(refusal(source, Variables::object(), {.steps = 100'000}), HasSubstr("limit of 100000 steps")) << source;
}

void runWithStack(size_t bytes, std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  const auto start = [](void *function) -> void * {
    (*static_cast<std::function<void()> *>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Template, RefusesDeepNestingWithinASmallStack) {
  const std::string deepList =
      "{% set n = namespace(a=()) %}{% for i in range(99999) %}{% set n.a = (n.a,) %}{% endfor %}";
  const std::pair<std::string, std::string> cases[] = {
      {"{{ " + repeated("(", 9999) + " }}", "limit of 64 levels"},
      {"{{ " + repeated("not ", 9999) + " }}", "limit of 64 levels"},
      {"{{ " + repeated("-", 9999) + " }}", "limit of 64 levels"},
      {"{{ " + repeated("a is b [", 9999) + " }}", "limit of 64 levels"},
      {"{% set " + repeated("(", 9999) + " %}", "limit of 64 levels"},
      {repeated("{% if a %}", 9999), "limit of 64 levels"},
      {"{{ 1" + repeated(" + 1", 9999) + " }}", "limit of 200 operations"},
      {"{{ a" + repeated(".a", 9999) + " }}", "limit of 200 operations"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit of 100 levels"},
      {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "limit of 100 levels"},
      {"{% macro m() %}{{ m()" + repeated(" + 1", 190) + " }}{% endmacro %}{{ m() }}", "bytes of stack"},
      {"{{ 'a' | map(*['map'] * 99999) }}", "bytes of stack"},
      {deepList + "{{ n.a }}", "limit of 100 levels"},
      {deepList + "{{ n.a | tojson }}", "limit of 100 levels"},
      {deepList + "{{ n.a < n.a }}", "limit of 100 levels"},
      {deepList + "{{ n.a in {} }}", "bytes of stack"}};
  runWithStack(2 * size_t{kMaxStackBytes}, [&] {
    for (const auto &[source, limit] : cases)
      EXPECT_THAT(refusal(source), HasSubstr(limit)) << source.substr(0, 100);
  });
}

TEST(Template, ALongConversationIsWellWithinTheLimits) {
  const std::string content = repeated("word ", 200);
  const Variables messages(10'000, {{"role", "user"}, {"content", content}});
  const std::string source = "{% set n = namespace(all='', seen=[]) %}{% for m in messages %}"
                             "{% set n.all = n.all + m.content.split('</think>')[-1] %}"
                             "{% set n.seen = n.seen + [m] %}{% endfor %}{{ n.all }}";
  EXPECT_TRUE(render(source, {{"messages", messages}}) == repeated(content, 10'000));
}

TEST(Template, GrowingAValueInPlaceLeavesItsCopiesAlone) {
  EXPECT_EQ(render("{% set a = 'a' * 300 + '.' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{% set d = b[-2:] + 'd' %}"
                   "{{ a[-2:] }} {{ b[-2:] }} {{ c[-2:] }} {{ d }} {{ (b + 'e')[-3:] }}"),
            "a. .b .c .bd .be");
}

TEST(Template, ManyThreadsRenderAtOnce) {
  const Template counter("{% set n = namespace(a=0) %}{% for i in range(9999) %}{% set n.a = n.a + step %}{% endfor %}"
                         "{{ n.a }}",
                         "t.jinja");
  std::vector<std::jthread> threads(4);
  for (int step = 0; step < std::ssize(threads); ++step)
    threads[step] = std::jthread([&, step] { EXPECT_EQ(counter.render({{"step", step}}), concat(9999 * step)); });
}

} // namespace
} // namespace mlac::jinja
