#include "text/chat/BuiltInTemplates.h"

#include "support/Error.h"

namespace mlac {
namespace {

// The instructions are the exact words that the models were trained on.

/// It takes `calls`, the name of the outer tag, and `gap`, which comes before the names of the inner ones.
constexpr std::string_view kDsmlMacros = R"jinja(
{%- macro write_calls(message, no_arguments) -%}
  {{- '\n\n<｜DSML｜' ~ calls ~ '>\n' -}}
  {%- for call in message.tool_calls -%}
    {{- '<｜DSML｜' ~ gap ~ 'invoke name="' ~ call.function.name ~ '">\n' -}}
    {%- for key, value in call.function.arguments | items -%}
      {{- '<｜DSML｜' ~ gap ~ 'parameter name="' ~ key ~ '" string="' ~ (value is string) | tojson ~ '">' -}}
      {{- value if value is string else value | tojson -}}
      {{- '</｜DSML｜' ~ gap ~ 'parameter>\n' -}}
    {%- else -%}
      {{- no_arguments -}}
    {%- endfor -%}
    {{- '</｜DSML｜' ~ gap ~ 'invoke>\n' -}}
  {%- endfor -%}
  {{- '</｜DSML｜' ~ calls ~ '>' -}}
{%- endmacro -%}

{%- macro write_schema() -%}
  {{- '\n\n## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n' -}}
  {{- response_format | tojson -}}
{%- endmacro -%}

{{- '<｜begin▁of▁sentence｜>' -}}
)jinja";

constexpr std::string_view kV32 = R"jinja(
{%- set thinks = thinking | default(enable_thinking) | default(false) -%}
{%- set instructions = '## Tools\n\nYou have access to a set of tools you can use to answer the user\'s question.\nYou '
  ~ 'can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of '
  ~ 'your reply to the user:\n<｜DSML｜function_calls>\n<｜DSML｜invoke name="$FUNCTION_NAME">\n'
  ~ '<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>\n'
  ~ '...\n</｜DSML｜invoke>\n<｜DSML｜invoke name="$FUNCTION_NAME2">\n...\n</｜DSML｜invoke>\n'
  ~ '</｜DSML｜function_calls>\n\nString and scalar parameters should be specified as is without any '
  ~ 'escaping or quotes, while lists and objects should use JSON format. The "string" attribute '
  ~ 'should be set to "true" for string type parameters and "false" for other types (numbers, '
  ~ 'booleans, arrays, objects).\n\nIf the thinking_mode is enabled, then after function results you '
  ~ 'should strongly consider outputting a thinking block. Here is an example:\n\n'
  ~ '<｜DSML｜function_calls>\n...\n</｜DSML｜function_calls>\n\n<function_results>\n...\n'
  ~ '</function_results>\n\n<think>...thinking about results</think>\n\nHere are the functions '
  ~ 'available in JSONSchema format:\n<functions>\n' -%}

{{- messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join('\n\n') -}}
{%- if tools -%}
  {{- '\n\n' ~ instructions -}}
  {%- for tool in tools -%}{{- tool.function | tojson ~ '\n' -}}{%- endfor -%}
  {{- '</functions>\n' -}}
{%- endif -%}
{{- write_schema() if response_format -}}

{%- set turn = namespace(role='', last_question=-1) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' -%}{%- set turn.last_question = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- for message in messages -%}
  {%- if message.role != 'system' -%}
    {{- '\n</function_results>' if turn.role == 'tool' and message.role != 'tool' -}}
    {%- if message.role == 'user' -%}
      {{- '<｜User｜>' ~ message.content -}}
    {%- elif message.role == 'tool' -%}
      {{- '\n\n<function_results>' if turn.role != 'tool' -}}
      {{- '\n<result>' ~ message.content ~ '</result>' -}}
    {%- else -%}
      {{- '\n\n' if turn.role == 'tool' else '<｜Assistant｜>' -}}
      {{- '<think>' ~ message.reasoning_content if thinks and loop.index0 > turn.last_question -}}
      {{- '</think>' ~ (message.content or '') -}}
      {{- write_calls(message, '\n') if message.tool_calls -}}
      {{- '<｜end▁of▁sentence｜>' -}}
    {%- endif -%}
    {%- set turn.role = message.role -%}
  {%- endif -%}
{%- endfor -%}
{{- '\n</function_results>' if turn.role == 'tool' -}}
{%- if add_generation_prompt -%}
  {{- '\n\n' if turn.role == 'tool' else '<｜Assistant｜>' -}}
  {{- '<think>' if thinks else '</think>' -}}
{%- endif -%}
)jinja";

/// With `v41`, it is V4.1's, which leaves later system messages in their places.
constexpr std::string_view kV4 = R"jinja(
{%- set thinks = thinking | default(enable_thinking) | default(true) -%}
{%- set level = {'minimal': 50, 'low': 50, 'max': 100}.get(reasoning_effort | string, 75) -%}
{%- set high_effort = 'Reasoning Effort: Absolute maximum with no shortcuts permitted.\nYou MUST be very thorough in '
  ~ 'your thinking and comprehensively decompose the problem to resolve the root cause, rigorously '
  ~ 'stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n'
  ~ 'Explicitly write out your entire deliberation process, documenting every intermediate step, '
  ~ 'considered alternative, and rejected hypothesis to ensure absolutely no assumption is left '
  ~ 'unchecked.\n\n' -%}
{%- set max_effort = 'Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\nYou MUST reason '
  ~ 'with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose '
  ~ 'the problem into its most fundamental components, trace every causal chain to its root, and '
  ~ 'resolve the underlying cause rather than any surface symptom.\nDo not stop reasoning until you '
  ~ 'have independently verified the solution from multiple angles and are certain that no '
  ~ 'assumption remains unchecked and no error remains undiscovered.\n\n' -%}
{%- set instructions = '## Tools\n\nYou have access to a set of tools to help answer the user\'s question. You can '
  ~ 'invoke tools by writing a "<｜DSML｜' ~ calls ~ '>" block like the following:\n\n<｜DSML｜' ~ calls ~ '>\n'
  ~ '<｜DSML｜' ~ gap ~ 'invoke name="$TOOL_NAME">\n<｜DSML｜' ~ gap ~ 'parameter name="$PARAMETER_NAME" '
  ~ 'string="true|false">$PARAMETER_VALUE</｜DSML｜' ~ gap ~ 'parameter>\n...\n</｜DSML｜' ~ gap ~ 'invoke>\n<｜DSML｜' ~ gap ~ 'invoke '
  ~ 'name="$TOOL_NAME2">\n...\n</｜DSML｜' ~ gap ~ 'invoke>\n</｜DSML｜' ~ calls ~ '>\n\nString parameters should be '
  ~ 'specified as is and set `string="true"`. For all other types (numbers, booleans, arrays, '
  ~ 'objects), pass the value in JSON format and set `string="false"`.\n\nIf thinking_mode is '
  ~ 'enabled (triggered by <think>), you MUST output your complete reasoning inside '
  ~ '<think>...</think> BEFORE any tool calls or final response.\n\nOtherwise, output directly after '
  ~ '</think> with tool calls or final response.\n\n### Available Tool Schemas\n\n' -%}

{%- if v41 -%}
  {%- set system = messages[0].content if messages[0].role == 'system' else '' -%}
  {{- '<｜System｜>' if thinks or system or tools or response_format -}}
  {%- if thinks -%}
    {{- 'Reasoning Effort: ' ~ (reasoning_effort if reasoning_effort is number else level) -}}
    {{- ' (range 1-100, the higher the value, the more thorough the reasoning)\n\n' -}}
  {%- endif -%}
  {{- system -}}
{%- else -%}
  {{- {75: high_effort, 100: max_effort}.get(level, '') if thinks -}}
  {{- messages | selectattr('role', 'eq', 'system') | map(attribute='content') | select | join('\n\n') -}}
{%- endif -%}
{%- if tools -%}
  {{- '\n\n' ~ instructions -}}
  {%- for tool in tools -%}
    {%- set f = tool.function -%}
    {{- {'name': f.name, 'description': f.description or '', 'parameters': f.parameters or {}} | tojson ~ '\n' -}}
  {%- endfor -%}
  {{- '\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n' -}}
{%- endif -%}
{%- if response_format == {'type': 'json_object'} and not v41 -%}
  {{- '\n\nYou are a helpful assistant designed to output JSON.\n' -}}
  {{- '## Response Format:\n\nReply with JSON object ONLY.' -}}
{%- elif response_format -%}
  {{- write_schema() -}}
{%- endif -%}

{%- set turn = namespace(is_users=false) -%}
{%- for message in messages -%}
  {%- if message.role in ['user', 'tool'] -%}
    {{- '\n\n' if turn.is_users else '<｜User｜>' -}}
    {{- '<tool_result>' ~ message.content ~ '</tool_result>' if message.role == 'tool' else message.content -}}
    {%- set turn.is_users = true -%}
  {%- elif message.role == 'assistant' -%}
    {{- '<｜Assistant｜>' -}}
    {{- '<think>' ~ message.reasoning_content if thinks and tools -}}
    {{- '</think>' ~ (message.content or '') -}}
    {{- write_calls(message, '\n' if v41 else '') if message.tool_calls -}}
    {{- '<｜end▁of▁sentence｜>' -}}
    {%- set turn.is_users = false -%}
  {%- elif v41 and not loop.first and message.content -%}
    {{- '<｜System｜>' ~ message.content -}}
    {%- set turn.is_users = false -%}
  {%- endif -%}
{%- endfor -%}
{{- '<｜Assistant｜>' ~ ('<think>' if thinks else '</think>') if add_generation_prompt -}}
)jinja";

constexpr std::string_view kToolGuide = R"jinja(## Tools

You can call these tools. Each line gives one, with the JSON schema of its arguments:

{% for tool in tools %}
{{ tool.function | tojson }}
{% endfor %}

To call a tool, write exactly this, with the tool's own name and arguments, and then wait for its result:

{{ example }}

You may make several calls at once. If you need no tool, answer directly.)jinja";

} // namespace

std::optional<std::string> builtInTemplate(const ChatFormat &format) {
  const auto with = [](std::string_view settings, std::string_view body) {
    return concat("{%- set calls, gap, v41 = ", settings, " -%}", kDsmlMacros, body);
  };
  if (format.name == "deepseek-v3.2")
    return with("'function_calls', '', false", kV32);
  if (format.name == "deepseek-v4")
    return with("'tool_calls', '', false", kV4);
  if (format.name == "deepseek-v4.1")
    return with("' calls', ' ', true", kV4);
  return std::nullopt;
}

const ChatFormat *formatOfModelType(std::string_view type) {
  if (type == "deepseek_v32")
    return &ChatFormat::named("deepseek-v3.2");
  return type == "deepseek_v4" ? &ChatFormat::named("deepseek-v4") : nullptr;
}

std::string_view toolGuideTemplate() { return kToolGuide; }

} // namespace mlac
