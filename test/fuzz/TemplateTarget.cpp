#include "test/fuzz/Target.h"
#include "text/jinja/Template.h"
#include "text/tokenizer/Utf8.h"

#include <nlohmann/json.hpp>

namespace mlac::fuzz {
namespace {

// Small, so that the search reaches them, and stays quick when it does.
constexpr jinja::Limits kLimits = {.steps = 20'000, .memoryBytes = 1 << 20, .textBytes = 1 << 14, .items = 1 << 10};

void exerciseTemplate(std::string_view input) {
  static const auto variables = nlohmann::ordered_json::parse(R"({
      "s": " Straße ΟΔΟΣ\u3000春🙂\r\n<b>'\"\\\u0000", "big": 9223372036854775807, "least": -9223372036854775808,
      "huge": 18446744073709551615, "f": -1e308, "tools": null,
      "messages": [{"role": "user", "content": "{{ 1 }}"}, {"role": "tool", "content": [{"a": 1.5}, true, []]}]})");
  const jinja::Template chatTemplate(input, "fuzz");
  try {
    const std::string text = chatTemplate.render(variables, kLimits);
    require(!findInvalidUtf8(text), "the text is UTF-8");
    require(std::ssize(text) <= kLimits.textBytes, "the text is within its limit");
    // Only the clock may differ.
    require(input.find("strftime_now") != std::string_view::npos || chatTemplate.render(variables, kLimits) == text,
            "a render leaves no trace in the template");
  } catch (const jinja::Rejection &rejection) {
    require(!findInvalidUtf8(rejection.what()), "a rejection is UTF-8");
  } catch (const Error &error) {
    require(std::string_view(error.what()).starts_with("fuzz: line "), "an error gives its line");
    require(!findInvalidUtf8(error.what()), "an error is UTF-8");
    throw;
  }
}

} // namespace

Target templateTarget() {
  return {
      "template",
      {R"({% set n = namespace(a='', l=[]) %}{# note #}
  {%- for m in messages if m.role != n.a recursive +%}{% set n.a = n.a + s * 9 %}{% set n.l = n.l + [loop, n] %}
  {{- loop.cycle(1, 2) ~ loop.last ~ loop.previtem ~ loop.changed(m) ~ loop([]) -}}
  {% if loop.index > 1 %}{% break %}{% elif tools %}{{ raise_exception(s) }}{% else %}{% continue %}{% endif %}
  {% else %}{% raw %}{{ x }}{% endraw %}{% endfor %})",
       R"({% macro m(a, b=2) %}{{ caller(a) if caller }}{{ m(a - 1) if a }}{{ varargs }}{{ kwargs }}{% endmacro %}
  {% call(x) m(3, *[1, 2], **{'k': 1}) %}{% generation %}{{ x }}{% endgeneration %}{% endcall %}
  {% with a, b = (1, 2) %}{% set t | upper %}{{ a }}{% endset %}{% filter trim %}{{ t }}{% endfilter %}{% endwith %})",
       R"({{ s[1:-2] ~ s[::-3] ~ s[least] ~ s.split()[1:] ~ s.rsplit('a', 1) ~ s.strip(' S') ~ s.rfind('b', 1, big) }}
  {{ s.title() ~ s.partition('春') ~ s.splitlines(true) ~ s.replace('', '\u00e9\x41\n', 3) ~ s.center(40, '🙂') }}
  {{ s.count('a') ~ s.endswith(('a', '')) ~ s.zfill(30) ~ s.removeprefix(' ') ~ s.isalnum() ~ ','.join(s) }})",
       R"({{ [big // -7, least % 3, 2 ** 10, 1.5e3 / 0x1f, -f, 1 < huge <= f, range(big, least, -big) | list] }}
  {{ '%-5s|%05.1f|%x|%r' % (s, 2.5, 255, s) ~ '{0[0].role!r:^9}{a:+08.2e}'.format(messages, a=f) }}
  {{ ['1_0' | int(0, 16), ' 1e5' | float, 2.675 | round(2), f | abs, 3 is divisibleby 2, s is sameas s] }})",
       R"({{ messages | tojson(indent=2, sort_keys=true, ensure_ascii=true) | indent(2, true) | truncate(99) }}
  {{ messages | selectattr('role', 'in', ['user']) | map(attribute='content.0') | map('lower') | join(', ') }}
  {{ [messages | sort(attribute='role,a'), messages[0] | dictsort, s | unique | batch(3, 0) | first, s | max] }}
  {{ [dict(messages[0], a=1).items(), (s | e) + s, range(9)[1::2], x | d(0), [1] | reverse | sum, s | wordcount] }})",
       R"(Today is {{ strftime_now('%d %b %Y, %-H:%M.%f') }}, and {{ joiner(s)() }} this is plain text.)"},
      exerciseTemplate};
}

} // namespace mlac::fuzz
