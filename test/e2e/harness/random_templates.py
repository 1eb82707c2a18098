"""Draws templates from a grammar. In a rule, `@name` stands for a draw from the rules of that name."""

import random
import re

VARIABLES = {
    "text": ' Straße  ΟΔΟΣ it\'s\u3000春🙂\r\n<b>"x"\\\x7f\n',
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "a, b"}], "items": 1, "pop": 2},
        {"role": "Assistant", "content": None, "calls": [{"name": "f", "arguments": {"z": 1e-7, "a": [True, -3]}}]},
    ],
}

# Each kind has leaves, and rules that go deeper. Both are lists with " ; " between the entries.
LEAVES = {
    "string": r"'' ; 'a' ; ' ' ; ',' ; 'ab, Ab,,b ' ; 'é春' ; text ; '12' ; ' -1.50 ' ; 'a\nb\n\n c' ; 'role' ; 'aaa'",
    "integer": "0 ; 1 ; 2 ; 3 ; 7 ; (-1) ; (-2) ; (-9) ; 12",
    "number": "0.0 ; 0.5 ; 2.675 ; (-2.5) ; 1e16 ; 1.25e-5 ; 3.0 ; true ; @integer",
    "list": "[] ; [3, 1, 2, 1] ; ['b', 'A', 'a', ''] ; messages ; (1, 'a') ; range(4) ; [[2, 1], [1, 5], []]",
    "dict": "{} ; messages[1] ; messages[2] ; {'b': 1, 'A': 2, 'a': 0} ; {2: none, 1.5: true}",
    "boolean": "true ; false",
    "value": "none ; missing ; @string ; @integer ; @number ; @list ; @dict ; @boolean",
    # Never of a wrong type, where versions of Python differ on that.
    "flag": "true ; false",
    "bound": " ; none ; @integer ; @integer",
    "find": "find ; rfind",
    "index": "index ; rindex",
    "split": "split ; rsplit",
    "partition": "partition ; rpartition",
    "order": "== ; != ; < ; <= ; > ; >=",
    "key": "'role' ; 'content' ; 'calls.0.name' ; 0",
    "test": "defined ; undefined ; none ; string ; mapping ; boolean ; integer ; float ; number ; true ; false ;"
    " iterable ; sequence ; callable ; lower ; upper",
    "variable": "x ; y",
    "space": " ;   ; \n ; \n\n ;  \n\t ; \r\n ; a ; b  ;  c\n  ; \u3000 ; { x ; }",
    "sign": " ;  ; - ; +",
    "minus": " ;  ; -",
    "term": "x ; y ; n.a ; 1 ; 'z'",
    "body": "@space ; {{ @term }} ; {% set @variable = @term ~ '+' %} ; {% set n.a = n.a + 1 %}",
}
RULES = {
    "string": "(@string + @string) ; (@value ~ @value) ; (@string * @integer) ; @string[@bound:@bound] ;"
    " @string[@bound:@bound:@bound] ; @string[@integer] ; @string.strip() ; @string.lstrip(@string) ;"
    " @string.rstrip(@string) ; @string.replace(@string, @string) ; @string.replace(@string, @string, @integer) ;"
    " @string.lower() ; @string.upper() ; @string.title() ; @string.capitalize() ; @string.join(@list) ;"
    " @string.center(@integer, 'é') ; @string.ljust(@integer) ; @string.rjust(@integer) ; @string.zfill(@integer) ;"
    " @string.removeprefix(@string) ; @string.removesuffix(@string) ; '{}{{{!r}}}'.format(@value, @value) ;"
    " '{0:>5}|{0:*^6.2}|{n:+08.2f}|{n:e}|{i:03d}|{i:<4x}'.format(@string, n=@number, i=@integer) ;"
    " ('%s|%5r|%-4d|%06.1f|%g%%' % (@value, @string, @number, @number, @number)) ; ('%s' | format(@value)) ;"
    " (@value | string) ; (@value | trim) ; (@value | title) ; (@value | capitalize) ; (@value | upper) ;"
    " (@value | replace(@value, @value)) ; (@list | join(@string)) ; (@list | join(',', attribute=@key)) ;"
    " (@string | indent(@integer, @boolean, @boolean)) ; (@string | center(@integer)) ; (@string | reverse) ;"
    " (@string | truncate(@integer, @boolean, '.', 1)) ; (@value | tojson) ; (@value | tojson(indent=@integer)) ;"
    " (@value | tojson(ensure_ascii=true, separators=(',', ':'), sort_keys=true)) ;"
    " ((@string + (@value | safe) + (@value | e)) ~ '')",
    "integer": "(@integer + @integer) ; (@integer - @integer) ; (@integer * @integer) ; (@integer // @integer) ;"
    " (@integer % @integer) ; (@value | length) ; (@value | int) ; (@string | int(7, 16)) ; (@string | wordcount) ;"
    " @string.@find(@string) ; @string.@index(@string, @integer) ; @string.count(@string) ;"
    " @string.@find(@string, @integer, @integer) ; @list.count(@value) ; @list.index(@value)",
    "number": "(@number + @number) ; (@number * @number) ; (@number / @number) ; (@number // @number) ;"
    " (@number % @number) ; (-@number) ; (@number | abs) ; (@value | float) ; (@number | round(2)) ;"
    " (@number | round) ; (@number | round(1, 'floor')) ; (@list | sum) ; @integer",
    "list": "[@value, @value] ; (@value,) ; (@list + @list) ; (@list * @integer) ; @list[@bound:@bound:@bound] ;"
    " @string.@split() ; @string.@split(none, @integer) ; @string.@split(@string, @integer) ;"
    " @string.@partition(@string) ; @string.splitlines(@flag) ; range(@integer, @integer, @integer) ;"
    " (@value | list) ; (@dict | items | list) ; (@dict.items() | list) ; (@dict.values() | list) ;"
    " (@list | reverse | list) ; (@list | sort(@flag, @flag)) ; (@list | sort(attribute=@key)) ;"
    " (@dict | dictsort(@boolean)) ; (@dict | dictsort(by='value', reverse=@flag)) ; (@list | unique | list) ;"
    " (@list | map('string') | list) ; (@list | map(attribute=@key, default=@value) | list) ;"
    " (@list | select | list) ; (@list | reject('@test') | list) ; (@list | select('@order', @value) | list) ;"
    " (@list | selectattr(@key) | list) ; (@list | rejectattr(@key, 'equalto', @value) | list) ;"
    " (@list | batch(2, @value) | list)",
    "dict": "{@string: @value, @string: @value} ; dict(@dict, a=@value) ; @dict.copy()",
    "boolean": "(@value @order @value) ; (@list @order @list) ; (@string @order @string) ; (not @value) ;"
    " (@number @order @number @order @number) ; (@value in @list) ; (@string not in @string) ; (@value in @dict) ;"
    " (@value is @test) ; (@value is not @test) ; (@integer is odd) ; (@integer is divisibleby @integer) ;"
    " @string.startswith(@string) ; @string.endswith((@string, @string)) ; @string.startswith(@string, @integer) ;"
    " @string.isalpha() ; @string.isalnum() ; @string.isdigit() ; @string.isspace() ; @string.islower()",
    "value": "@string ; @string ; @integer ; @number ; @list ; @list ; @dict ; @boolean ; (@value or @value) ;"
    " (@value and @value) ; (@value if @value) ; (@value if @boolean else @value) ; @list[@integer] ; @dict[@key] ;"
    " @dict.role ; @dict.get(@key) ; @dict.get(@key, @value) ; (@value | default(@value, @boolean)) ;"
    " (@value | first) ; (@value | last) ; (@list | min) ; (@list | max(attribute=@key))",
    "body": "@body@body ; @body@body@body ; @space{{@sign @term @minus}}@space ; @space{#@sign note @sign#}@space ;"
    " @space{%@sign if @term @sign%}@body{%@sign else @sign%}@body{%@sign endif @sign%}@space ;"
    " @space{%@sign raw @minus%}@space{{ x }}@space{%@sign endraw @sign%}@space ;"
    " {% for @variable in range(3) %}@body{{ loop.revindex }}{% endfor %} ;"
    " {% for @variable in 'abc' if n.a is even %}@body{{ loop.last }}{% else %}@body{% endfor %} ;"
    " {% for i in range(3) %}@body{% if n.a is odd %}{% break %}{% endif %}@body{% else %}e{% endfor %} ;"
    " {% for i in range(2) %}{% if n.a is even %}{% continue %}{% endif %}@body{% else %}e{% endfor %} ;"
    " {% set @variable | upper %}@body{% endset %} ; {% filter trim %}@body{% endfilter %} ;"
    " {% with @variable = @term %}@body{% endwith %} ;"
    " {% macro m(@variable=2) %}@body{% endmacro %}{% set y = 5 %}{{ m() }}{{ m(@term) }} ;"
    " {% macro w() %}<{{ caller(1) }}>{% endmacro %}{% call(@variable) w() %}@body{% endcall %}",
}
VALUE_KINDS = {"string", "integer", "number", "list", "dict", "boolean"}


def draw(generator: random.Random, rule: str, depth: int) -> str:
    def expand(match: re.Match[str]) -> str:
        kind = match[1]
        if kind in VALUE_KINDS and generator.random() < 0.03:  # Wrong types must fail, or work, as they do in Python.
            kind = "value"
        table = RULES if kind in RULES and depth > 0 and generator.random() < 0.8 else LEAVES
        return draw(generator, generator.choice(table[kind].split(" ; ")), depth - 1)

    return re.sub(r"@([a-z]+)", expand, rule)


def random_expression(generator: random.Random) -> str:
    return draw(generator, "{{ [@value] }}", generator.randint(2, 4))


def random_statements(generator: random.Random) -> str:
    return draw(generator, "{% set n = namespace(a=0) %}{% set x, y = 'x', '' %}@body@body{{ x }}{{ y }}", 3)
