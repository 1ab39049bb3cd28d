"""Jinja's constructs, one by one, compared with `jinja2` as `transformers` sets it up."""

# ruff: noqa: E501

import itertools
import random
import struct

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

MESSAGES = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": None}]
VARIABLES = {
    "s": " Héllo, wörld 😀\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [True, None], "items": {"é": 1.0}},
    "people": [{"name": "bo", "age": 7}, {"name": "Al", "age": 30}, {"name": "cy", "age": 7}],
    "odd": "a'b\"c\\\t\x00\x7f\x85\xa0\u200b\u2028\U000e0001é😀",
}

# Each line is printed as a list, so that types show.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 4 / 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2
1_000, 0x1F, 0b11, 0o17, 1e3, 1.5E-7, 1e15, 1e16, 0.0001, 0.00001, -0.0, 0.1 + 0.2, true + 1, +3
1 ~ 2 * 3 ~ none ~ x, 'a' "b", 'ab' * 2, 2 * [1], [1] + [2], (1,) + (2,), (), 'a' * -1
'\n\t\\\'\"\x41\u00e9\U0001F600\101\q\0', "}}", '%}', {'a': {'b': 1}}, {1: 2, 1: 3,}
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, true == 1, 'a' < 'é', [1, 2] < [1, 3], [1] <= [1], (1,) == [1]
d == d.copy(), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, none == none, x == y, x != none, 2 >= 3
'é' in s, '' in s, 1 in n, 'b' in d, 'z' not in d, 1 in x, not 1 in n, x in n, none in d
0 or 'a', 1 and [], none or x, not x, not '', 1 if x else 2 if n else 3, (1 if x) ~ 'a'
s[2], s[-2], s[99], s[1:4], s[::-1], s[-3:], s[:-20], s[8:2:-2], s[::3], s[none:3], s | length
n[0], n[-1], n[3], n.1, n[1:], n[::-1], n[5:], n[-9:2], (1, 2)[:1], n[::99], n[::-99], n['a']
d.b, d['A'].0, d.z, d['items'], d.items is callable, d.get('z'), d.get('z', 2), none.a, 1 .a
d.keys() | list, d.values() | list, d.items() | list, d | items | list, x | items | list, d.pop
n.index(2), n.count(1), n.append, dict(a=1), dict(d, b=2), dict([('a', 1)]), namespace(a=1)
range(3) | list, range(1, 9, 3) | list, range(5, 0, -2) | list, range(-1) | list, range(*n) | list
odd, "it's", '"', d, d | string, none | string, x | string, 1.0 | string, [x]
d | tojson, odd | tojson, odd | tojson(ensure_ascii=true), d | tojson(sort_keys=true)
d | tojson(indent=2), [[], {}] | tojson(indent=0), n | tojson(indent='\t'), (1, 2) | tojson
d | tojson(separators=(',', ':')), {1: 2, none: 3, false: 4, 1.5: 5} | tojson, n | tojson(true, 1)
s.strip(), s.lstrip(), s.rstrip('\n😀 '), s | trim, 'xxaxx' | trim('x'), none | trim, x | trim
s.split(), s.split(','), s.split(none, 1), s.rsplit(none, 1), 'a,b,,c'.split(',', 2), ''.split()
'a,b,c'.rsplit(',', 1), 'aaa'.rsplit('aa'), ''.split(','), ' a b '.split(maxsplit=0)
'a\r\nb\n\nc\x0bd\n'.splitlines(), 'a\nb'.splitlines(true), odd.splitlines(), odd.split()
s.partition('l'), s.rpartition('l'), s.partition('z'), s.rpartition('z')
s.startswith(' H'), s.endswith(('a', '\n')), s.startswith('é', 2), s.endswith('é', 0, 3)
s.removeprefix(' H'), s.removesuffix('z'), s.removesuffix('😀\n'), s.zfill(20), '-1'.zfill(4)
s.find('w'), s.find('l', 4), s.rfind('l'), s.find('z'), s.index('😀'), s.find('', 99), s.find('d', -5)
s.count('l'), 'aaa'.count('aa'), s.count(''), s.rindex('l', 0, 5)
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), 12 | replace(1, 3)
s.upper(), s.lower(), s.title(), s.capitalize(), "they're a-b_c" | title, "they're a-b_c".title()
'straße ﬁn ǆ' | upper, 'ΟΔΟΣ ΣΑΣ İ' | lower, 'ßa' | capitalize, 'ǆa'.title(), 'Привет' | upper
'a1'.isalnum(), 'é'.isalpha(), '12'.isdigit(), ''.isdigit(), ' \n'.isspace(), 'a1'.islower(), 'Aa'.isupper()
'a'.center(4), 'ab'.center(5, '*'), 'é'.ljust(3), 'a'.rjust(3, 'é'), 'a' | center(6)
'-'.join(['a', 'b']), '-'.join('ab'), '-'.join(d), n | join, n | join(', '), people | join('/', 'name')
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', n), '{k!r:>6}|{k:*^4}'.format(k='é')
'{:.2f} {:05d} {:x} {:+} {:3} {:.2} {:e}'.format(2.675, -42, 255, 1, 7, 'abc', 1234.5)
'%s %d%% %5.1f|%-4s|%03d %r' % ('a', 2.9, 2.25, 'é', 7, 'q'), '%s' % n, '%(b)s' % d, '%s-%s' | format(1, 2)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), '' | indent(first=true)
'one two three four' | truncate(9), 'one two three four' | truncate(9, true, '…', 0), '<a&"\'>' | e | string ~ ''
x | default('a'), none | default('a'), '' | d('a', true), x | default, 0 | default(1, boolean=true)
'12' | int, ' -3 ' | int, '2.9' | int, 'a' | int(7), 2.9 | int, 'ff' | int(base=16), none | int, true | int
'1.5' | float, 'a' | float, 2 | float, -2 | abs, -2.5 | abs, 2.5 | round, 2.675 | round(2), 7 | round
true | abs, true | round, 2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor'), d | attr('b'), namespace(a=1) | attr('a')
n | first, n | last, s | first, d | first, [] | first, x | first, x | length, d | count, x | list, 'aé' | list
n | sort, n | sort(reverse=true), ['b', 'A', 'a'] | sort, ['b', 'C'] | sort(case_sensitive=true)
people | sort(attribute='age'), people | sort(true, attribute='age'), d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
n | reverse | list, s | reverse, n | min, n | max, people | max(attribute='age'), [] | max, n | sum
people | sum('age', 1), ['a', 'A', 'b'] | unique | list, people | unique(attribute='age') | list
n | batch(2) | list, n | batch(2, 0) | list, n | map('string') | list, ['ab'] | map('replace', 'a', 'c') | list
people | map(attribute='name') | list, people | map(attribute='z', default=1) | list, [d] | map(attribute='A.0') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, none | select | list, not ([] | select)
people | selectattr('age', 'eq', 7) | list, people | rejectattr('name', 'in', ['bo']) | list, people | selectattr('z') | list
4 is even, 4 is odd, 9 is divisibleby 3, 1 is in n, 1 is not lt(2), 'a' is lower, 'A1' is upper, n is sameas n
none is sameas none, 0 is sameas false, 1 is ge 1, x is defined and 1, x is undefined or 1, not x is none
""".strip().splitlines()

STATEMENTS = r"""
{% for i in n %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length] }}{% endfor %}
{% for i in n %}{{ [loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.changed(i > 2)] }}{% endfor %}
{% for i in n if i > 1 %}{{ loop.index }}/{{ loop.length }}{% else %}no{% endfor %}{% for i in x %}{% else %}no{% endfor %}
{% for i in n %}{% if i == 1 %}{% continue %}{% endif %}{% for j in n %}{{ j }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}
{% for i in n %}{% break %}{% else %}a{% endfor %}{% for i in n %}{% continue %}{% else %}b{% endfor %}
{% for a, (b, c) in [(1, 'xy'), [2, n[1:]]] %}{{ a }}{{ b }}{{ c }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for i in [1, [2, [3]], 4] recursive %}{{ loop(i) if i is iterable else (i, loop.depth) }}{% endfor %}
{% set v = 1 %}{% for i in n %}{{ v }}{% set v = v + i %}{{ v }}{% endfor %}{{ v }}{{ i }}
{% if n %}{% set v = 2 %}{% endif %}{{ v }}{% set a, b = 1, 2 %}{% set t = b, a %}{{ t }}{% set n = n[1:] %}{{ n }}
{% set ns = namespace(v=0) %}{% for i in n %}{% set ns.v = ns.v + i %}{% set ns.w %}<{{ i }}>{% endset %}{% endfor %}{{ ns.v }}{{ ns['w'] }}{{ ns.z }}
{% if x %}a{% elif not n %}b{% elif d %}c{% else %}d{% endif %}{% if x: %}e{% else: %}f{% endif %}
{% set v | trim | upper %} a{% set w = 1 %}{{ w }} {% endset %}{{ v }}{{ w }}{% filter replace('a', 'b') | upper %}ac{% endfilter %}
{% macro m(a, b=a ~ '!', c=none) %}{{ [a, b, c] }}{% endmacro %}{{ m(1) }}{{ m(1, c=3) }}{{ m(b=2) }}{{ m(*n) }}{{ m(**{'a': 5}) }}
{% macro m() %}{{ v }}{{ i }}{% set v = 9 %}{% endmacro %}{% set v = 1 %}{% for i in n %}{{ m() }}{% endfor %}{{ v }}
{% macro f(k) %}{{ k }}{{ g(k - 1) if k }}{% endmacro %}{% macro g(k) %}{{ f(k) }}{% endmacro %}{{ f(30) | length }}
{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}
{% macro m(t) %}<{{ caller(t) }}>{% endmacro %}{% for i in n %}{% call(v) m(1) %}{{ v + i }}{% endcall %}{% endfor %}
{% with a = 1, n = n[0] %}{{ a }}{{ n }}{% endwith %}{{ a }}{% generation %}{% set g = 1 %}{{ g }}{% endgeneration %}{{ g }}
{{ messages }}{{ tools }}{{ documents }}{{ add_generation_prompt }}{{ bos_token }}{% print 1 %}{{ 1, 2 }}{ } {# {{ #}%}
""".strip().splitlines()

REFUSED = r"""
x.a
x + 1
x()
x | int
x | tojson
x < 1
'a' + none
'a' + n
none | length
1 in none
1 in 'a'
1 / 0
1 % 0
1 < 'a'
-'a'
n.append(1)
d.update(a=1)
n.index(9)
n[::0]
s.split('')
s.strip(1)
'-'.join(n)
'%s %s' % 1
'%s' % (1, 2)
'{} {}'.format(1)
'{'.format()
s | trim(1, 2)
n | items | list
range(100001)
raise_exception('no')
(1
1 2
""".strip().splitlines()


@pytest.fixture(scope="module")
def ours(probe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")

    def render(source, variables=VARIABLES):
        reply = probe(folder, template=source, messages=MESSAGES, variables=variables)
        return reply.get("text", reply)

    return render


def theirs(source, variables=VARIABLES):
    return _compile_jinja_template(source).render(
        messages=MESSAGES, tools=None, documents=None, add_generation_prompt=False, **variables
    )


@pytest.mark.parametrize("source", [f"{{{{ [{line}] }}}}" for line in EXPRESSIONS] + STATEMENTS)
def test_matches_jinja(ours, source):
    assert ours(source) == theirs(source)


@pytest.mark.parametrize("expression", REFUSED)
def test_refuses_what_jinja_refuses(ours, expression):
    source = f"{{{{ {expression} }}}}"
    with pytest.raises((TemplateError, TypeError, ValueError, ArithmeticError, LookupError)):
        theirs(source)
    assert "line 1: " in ours(source)["error"]


@pytest.mark.parametrize(
    "test",
    [
        "defined",
        "none",
        "string",
        "mapping",
        "iterable",
        "sequence",
        "number",
        "integer",
        "float",
        "boolean",
        "true",
        "false",
        "callable",
    ],
)
def test_type_tests(ours, test):
    values = "x, none, true, false, 0, 1, 1.0, '', n, (), d, n | select, namespace(), range"
    source = f"{{% for v in [{values}] %}}{{{{ v is {test} }}}} {{% endfor %}}"
    assert ours(source) == theirs(source)


def test_white_space_around_tags(ours):
    generator = random.Random(1)
    gaps = ["", " ", "\n", "\n  ", " \t\n", "\n\n", "a ", "\r\n\t", "\n a", "\u3000", "\r"]

    def tag(opening, inside, closing):
        left = generator.choice(["", "", "-", "+"])
        right = generator.choice(["", "", "-"] + ["+"] * (inside not in ("1", "raw")))
        return f"{opening}{left} {inside} {right}{closing}{generator.choice(gaps)}"

    makers = [
        lambda: tag("{{", "1", "}}"),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "if 1", "%}") + tag("{%", "endif", "%}"),
        lambda: tag("{%", "raw", "%}") + tag("{%", "endraw", "%}"),
    ]
    for _ in range(600):
        source = generator.choice(gaps) + "".join(make() for make in generator.choices(makers, k=3))
        assert ours(source) == theirs(source), source


def test_slices(ours):
    bounds = [None, -9, -5, -2, 0, 1, 4, 5, 9]
    variables = {"all": list(itertools.product(bounds, bounds, [None, 1, 2, 7, -1, -2, -7]))}
    source = """{% for a, b, c in all %}
        {{ 'aé😀bç'[a:b:c] }} {{ 'abcde'[a:b:c] }} {{ [0, 1, 2, 3, 4][a:b:c] }}
    {% endfor %}"""
    assert ours(source, variables) == theirs(source, variables)


def test_floats_print_as_in_python(ours):
    generator = random.Random(2)
    numbers = [struct.unpack("d", generator.randbytes(7) + bytes([top]))[0] for top in range(127)]
    numbers += [digits * 10.0**power for digits in (1, -1.5, 9.87654321) for power in range(-9, 25)]
    source = "{{ numbers }} {{ numbers | tojson }}"
    assert ours(source, {"numbers": numbers}) == theirs(source, {"numbers": numbers})
