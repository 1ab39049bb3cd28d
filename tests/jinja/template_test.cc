#include "text/jinja/template.h"

#include <gmock/gmock.h>
#include <pthread.h>

#include "base/byte_size.h"
#include "support/error_message.h"

namespace plimsoll::jinja {
namespace {

using testing::HasSubstr;

// Renders with the caller's string `u`, and puts the caller's spans between « and ».
std::string render(std::string_view source, std::string_view u = "", int64_t memory = 8 * kMiB,
                   int64_t steps = Budget::kDefaultMaxSteps) {
  Budget budget(memory, steps);
  Dict variables(budget);
  variables.push_back({Value::string(budget, "u"), Value::string(budget, u, Origin::kCaller)});
  std::string marked;
  for (const TextSpan& span : Template(source).render(budget, variables).spans()) {
    marked += span.from_caller ? "«" + span.text + "»" : span.text;
  }
  return marked;
}

std::string failure(std::string_view source) {
  return error_message([&] { render(source); });
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int copy = 0; copy < count; ++copy) result += text;
  return result;
}

TEST(Origin, SurvivesEveryOperation) {
  const struct {
    const char* source;
    const char* u;
    const char* expected;
  } cases[] = {
      {"a{{ u }}{{ u }}b", "x", "a«xx»b"},
      {"a{{ u }}b", "", "ab"},
      {"{{ 'a' + u + 'b' ~ u ~ 1 }}", "x", "a«x»b«x»1"},
      {"{{ (u + '-') * 2 }}", "x", "«x»-«x»-"},
      {"{{ ('ab' + u + 'cd')[1:-1] }}", "é😀", "b«é😀»c"},
      {"{{ ('ab' + u)[::-1] }}|{{ ('ab' + u)[2] }}", "é😀", "«😀é»ba|«é»"},
      {"{% for c in 'a' + u %}{{ c }},{% endfor %}", "xy", "a,«x»,«y»,"},
      {"{{ ('a' + u + 'b').split(',') | join('|') }}", "x,y", "a«x»|«y»b"},
      {"{{ ('a' + u + 'b').split()[1] }}", "x y", "«y»b"},
      {"{{ ('a' + u).splitlines() | last }}", "x\ny", "«y»"},
      {"{{ u.partition(',')[1] }}", "x,y", "«,»"},
      {"{{ (' a' + u) | trim }}{{ u.rstrip('x ') }}", "yx ", "a«yxy»"},
      {"{{ u.replace('y', '<s>') }}", "xyz", "«x»<s>«z»"},
      {"{{ 'a-b' | replace('-', u) }}", "x", "a«x»b"},
      {"{{ u.join(['a', 'b']) }}", "x", "a«x»b"},
      {"{{ ('a' + u) | upper }}{{ u | title }}", "ß", "A«SSSS»"},
      {"{{ '<{}|{k:>2}>'.format(u, k=u) }}", "x", "<«x»| «x»>"},
      {"{{ '<%s|%r>' % (u, u) }}", "x", "<«x»|'«x»'>"},
      {"{{ u.format(1) }}", "{:|<3x}>", "«1||>»"},
      {"{{ u | format(10) }}", "<%x%%>", "«<a%>»"},
      {"{{ {u: [u, 'a']} | tojson }}", "x\n", R"({"«x\n»": ["«x\n»", "a"]})"},
      {"{{ [1, 2] | tojson(separators=(u, u)) }}", "x", "[1«x»2]"},
      {"{{ [u] }}{{ u | e }}", "<", "['«<»']«&lt;»"},
      {"{{ u | indent(2) }}", "x\ny", "«x\n»  «y»"},
      {"{{ 'a'.center(3, u) }}", "x", "«x»a«x»"},
      {"{{ [u, 'b'] | sort | map('upper') | join }}", "x", "B«X»"},
      {"{{ {'x': 'a'}[u] }}", "x", "a"},
      {"{{ strftime_now(u) }}", "<s>", "«<s>»"},
      {"{% macro m(v) %}<{{ v }}>{% endmacro %}{{ m(m(u)) }}", "x", "<<«x»>>"},
      {"{% set v %}a{{ u }}{% endset %}{{ v }}b", "x", "a«x»b"},
      {"{% filter upper %}a{{ u }}{% endfilter %}", "x", "A«X»"},
      {"{% set n = namespace(v='a') %}{% set n.v = n.v + u %}{{ n.v }}", "x", "a«x»"},
  };
  for (const auto& [source, u, expected] : cases) EXPECT_EQ(render(source, u), expected) << source;
}

TEST(Errors, NameTheCauseAndTheLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"a\n{{ u | shout }}", "line 2: unknown filter 'shout'"},
      {"\n\n{{ u is loud }}", "line 3: unknown test 'loud'"},
      {"{# \n #}{% include 'x' %}", "line 2: unknown or misplaced tag 'include'"},
      {"{{ '\n' }}{{ u.shout() }}", "line 2: 'str' object has no attribute or method 'shout'"},
      {"{{ [].append(1) }}", "line 1: 'list' object has no attribute or method 'append'"},
      {"\r\n{{ nobody.name }}", "line 2: 'nobody' is undefined"},
      {"\n{% if u %}\n\n", "line 2: this tag has no 'endif'"},
      {"{{ 'a }}", "line 1: a string is never closed"},
      {"{{ 1", "line 1: a closing '}}' is missing"},
      {"{{ 1 + }}", "line 1: expected an expression, but found '}}'"},
      {"{{ u + 1 }}", "line 1: '+' is not supported between 'str' and 'int'"},
      {"{% break %}", "line 1: 'break' is outside a loop"},
      {"{{ 2 ** 63 }}", "line 1: an integer does not fit in 64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "line 1: an integer does not fit in 64 bits"},
      {"{{ '%c' % 60 }}", "line 1: unsupported format at '%c'"},
      {"\n{{ raise_exception('no ' ~ 1) }}", "line 2: no 1"},
  };
  for (const auto& [source, expected] : cases) EXPECT_EQ(failure(source), expected);
}

TEST(Errors, EveryPrefixOfATemplateRendersOrIsRefused) {
  const std::string source =
      "{#- c -#}{% raw %}{{{% endraw %}{% macro m(a, b=1.5e3) %}{{ a[1:] ~ '\\u00e9é\\x41' }}"
      "{% endmacro %}{%+ for k, v in {'a': (1,)}.items() if v is not none %}{{ m(k) | trim -}}"
      "{% else %}{% set z | upper %}{% endset %}{% endfor %}";
  for (size_t size = 0; size < source.size(); ++size) {
    EXPECT_THAT(failure(source.substr(0, size)),
                testing::AnyOf(HasSubstr("nothing was thrown"), testing::StartsWith("line 1: ")));
  }
  EXPECT_EQ(render(source), "{{ééA");
}

TEST(Errors, ATemplateMustBeUtf8) {
  for (const char* bytes : {"\xE9", "\x80", "\xE2\x82", "\xC0\x80", "\xED\xA0\x80"}) {
    EXPECT_THAT(failure(fmt::format("é\r\n{{{{ '{}' }}}}", bytes)),
                testing::MatchesRegex("line 2: the byte 0x.. is not UTF-8.*"));
  }
  EXPECT_EQ(render("\uFFFD😀"), "\uFFFD😀");
}

TEST(Text, KeepsBytesThatAreNotUtf8) {
  const std::string bytes = "\x80\x80 a\xE2\x82";
  EXPECT_EQ(render("{{ u | trim | list | join }}", bytes), "«" + bytes + "»");
}

TEST(Limits, StepsBoundLoopsAndWorkOnLargeValues) {
  for (const char* source : {
           "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
           "{% set s = 'a' * 100000 %}{% for a in range(999) %}{{ 'b' in s }}{% endfor %}",
           "{% set n = namespace(v=1) %}{% for a in range(60) %}{% set n.v = [n.v, n.v] %}"
           "{% endfor %}{{ n.v == n.v }}",
       }) {
    EXPECT_THAT(error_message([&] { render(source, "", 8 * kMiB, 1'000'000); }),
                HasSubstr("more than 1000000 steps"));
  }
  EXPECT_EQ(render("{{ '' * 10 ** 18 }}{{ [] * 10 ** 18 }}{{ 1 ** (10 ** 18) }}"), "[]1");
  EXPECT_THAT(failure("{{ " + repeated("a", 201) + " }}"), HasSubstr("longer than 200 bytes"));
  EXPECT_THAT(failure(repeated("a", 300'000)), HasSubstr("the most allowed is 262144"));
  EXPECT_EQ(render("{{ range(100000) | length }}"), "100000");
  EXPECT_THAT(failure("{{ range(10 ** 18) }}"), HasSubstr("more than 100000 numbers"));
}

TEST(Limits, MemoryBoundsWhatIsLive) {
  for (const char* source : {
           "{{ 'ab' * 9223372036854775807 }}",
           "{{ [1] * 10 ** 18 }}",
           "{{ 'a' | center(10 ** 12) }}",
           "{{ [1] | tojson(indent=10 ** 12) }}",
           "{{ ('a' * 1000000) | list }}",
           "{% for a in range(9999) %}{{ 'a' * 9999 }}{% endfor %}",
       }) {
    EXPECT_THAT(failure(source), HasSubstr("more than the 8 MiB of memory")) << source;
  }
}

TEST(Limits, BuildingAStringInALoopCountsOnlyWhatIsLive) {
  // Allocates 200 MB in all.
  EXPECT_EQ(render("{% set n = namespace(v='') %}{% for a in range(2000) %}"
                   "{% set n.v = n.v + u %}{% endfor %}{{ n.v | length }}",
                   std::string(100, 'x'), kMiB),
            "200000");
}

TEST(Limits, AllMemoryComesBackAfterAFailure) {
  const Template recursive(
      "{% macro m(v) %}{% set n = namespace(v=v ~ 'abc') %}{{ m([n.v] | tojson) }}{% endmacro %}"
      "{{ m('a') }}");
  Budget budget(kMiB);
  EXPECT_THAT(error_message([&] { recursive.render(budget, Dict(budget)); }), HasSubstr("memory"));
  EXPECT_EQ(budget.live_bytes(), 0);
}

TEST(Limits, ValuesCannotFormCyclesOrOutliveTheirScope) {
  for (const std::string value : {"n", "[n]", "{'a': n}", "loop", "loop.cycle", "m"}) {
    EXPECT_THAT(failure("{% set n = namespace() %}{% for a in [1] %}{% macro m() %}{% endmacro %}"
                        "{% set n.v = " +
                        value + " %}{% endfor %}"),
                HasSubstr("cannot be stored"));
  }
}

void* render_deep_templates(void*) {
  const std::pair<std::string, const char*> cases[] = {
      {"{{ " + repeated("(", 9999) + " }}", "nested more than"},
      {"{{ " + repeated("f(a=[", 9999) + " }}", "nested more than"},
      {"{{ " + repeated("not ", 9999) + " }}", "nested more than"},
      {"{{ " + repeated("-", 9999) + " }}", "nested more than"},
      {"{{ " + repeated("1 if 1 else ", 9999) + " }}", "nested more than"},
      {repeated("{% if 1 %}", 9999), "nested more than"},
      {"{% for " + repeated("(", 9999) + " %}", "nested more than"},
      {"{{ 1" + repeated("+1", 9999) + " }}", "operations are chained"},
      {"{{ u" + repeated("|trim", 9999) + " }}", "operations are chained"},
      {"{{ 1" + repeated("+1", 490) + " }}", "nothing was thrown"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses more than"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recurses more than"},
      {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses more than"},
      {"{{ 'a' | map(*(['map'] * 9999)) }}", "at most 16 arguments"},
      {"{% set n = namespace(v=1) %}{% for a in range(9999) %}{% set n.v = [n.v] %}{% endfor %}",
       "nests more than"},
  };
  for (const auto& [source, expected] : cases) {
    EXPECT_THAT(failure(source), HasSubstr(expected)) << source.substr(0, 60);
  }
  return nullptr;
}

TEST(Limits, DepthFitsASmallStack) {
  pthread_attr_t attributes;
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, kMiB), 0);
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, render_deep_templates, nullptr), 0);
  EXPECT_EQ(pthread_join(thread, nullptr), 0);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace plimsoll::jinja
