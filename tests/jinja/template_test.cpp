// Each expected text is what Jinja 3.1 gives under the settings of transformers.
#include "jinja/template.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/text.h"

namespace scoria {
namespace {

using testing::HasSubstr;

jinja::Rendered rendered(const std::string& source) {
  return jinja::Template(source).render(parse_json(
      R"({"ms": [{"role": "user", "content": " héllo\n"}, {"role": "bot", "n": 2.0, "a": [1, null, true]}], "no": null})"));
}

std::string refusal_of(const std::string& source) {
  try {
    return "it gave " + rendered(source).text;
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Jinja, RendersAsPythonsDoes) {
  for (const auto& [source, text] : std::initializer_list<std::pair<const char*, const char*>>{
           {"a\n  {% if true %}\n b\n  {% endif %}\nc\n", "a\n b\nc"},
           {"{{ dict({'a': 1}, **{'b': 2}, c=3) }}", "{'a': 1, 'b': 2, 'c': 3}"},
           {"a \n{{- 1 -}}\n b {#- c #}\n  {%+ if 1 +%}\n{% endif %}", "a1b  \n"},
           {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 / 2 }} {{ 2 ** 3 }} {{ 'a' ~ 1 ~ none }}",
            "7 -4 2 0.5 8 a1None"},
           {"{{ 1 < 2 < 2 }} {{ not 1 in [2] }} {{ 'x' not in 'axb' }} {{ no or 'd' }} {{ 0 and 1 }}",
            "False True False d 0"},
           {"{{ ms[0].content | trim | length }} {{ ms[0].content[2] }} {{ ms[-1]['role'][::-1] }}", "5 é tob"},
           {"{{ ms[1] }} {{ ms[1] | tojson }}",
            R"({'role': 'bot', 'n': 2.0, 'a': [1, None, True]} {"role": "bot", "n": 2.0, "a": [1, null, true]})"},
           {"{{ {'b': {'c': '<é'}, 'a': []} | tojson(indent=1) }}",
            "{\n \"b\": {\n  \"c\": \"<é\"\n },\n \"a\": []\n}"},
           {"{% set x = 1 %}{% set s = namespace(x=1) %}{% for m in ms %}{% set x = 5 %}{% set s.x = s.x + 1 %}"
            "{% endfor %}{{ x }}{{ s.x }}",
            "13"},
           {"{% for i in range(9) if i is odd %}{% if i == 3 %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
            "{{ loop.index }}:{{ i }}{{ ',' if not loop.last }}{% endfor %}{% for i in gone %}{% else %}!{% endfor %}",
            "1:1,3:5,!"},
           {"{% macro f(n, s='x') %}{{ s }}{{ f(n - 1, s=s | upper) if n }}{% endmacro %}{% set t %}{{ f(2) }}{% "
            "endset %}{{ t }}",
            "xXX"},
           {"{{ ms | selectattr('role', 'equalto', 'bot') | map(attribute='n') | list }} {{ ms[0].n | default('-') }}",
            "[2.0] -"},
           {"{% for k, v in ms[1] | dictsort %}{{ k }}{% endfor %} {{ ' a  b'.split() }} {{ 'a,b,'.split(',', 1) | "
            "join('|') }}",
            "anrole ['a', 'b'] a|b,"},
           {"{{ '08' | int }} {{ ' 2.5' | int }} {{ 'x' | int }} {{ '1' | float }}", "8 2 0 1.0"},
           {"{{ no is defined }} {{ gone is none }} {{ ms[0].get('n', 3) }} {{ 'a\\'\\u00e9\\n'.rstrip() }}",
            "True False 3 a'é"}})
    EXPECT_EQ(rendered(source).text, text) << source;
}

TEST(Jinja, TellsWhereGeneratedTextLies) {
  EXPECT_THAT(rendered("ab{% generation %}{{ 'é' }}{% endgeneration %}c").generated,
              testing::ElementsAre(std::pair(2, 4)));
  EXPECT_THAT(rendered("{% macro f() %}{% generation %}x{% endgeneration %}{% endmacro %}a{{ f() }}").generated,
              testing::IsEmpty());
}

TEST(Jinja, RefusesWithTheLineAndTheCause) {
  for (const auto& [source, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"\n{{ raise_exception('roles must alternate') }}", "line 2: it says: roles must alternate"},
           {"{{ ms | wordwrap }}", "the filter 'wordwrap' is not supported"},
           {"{% include 'other' %}", "the tag 'include' is not supported"},
           {"{% if ms %}\n", "where endif should be"},
           {"{{ 'open }}", "no closing quote"},
           {"{{ gone.role }}", "of a value that is not defined"},
           {"{{ 'a' + ms[1].content }}", "cannot take 'a' + Undefined"},
           {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "does not come to an end"},
           {"{% set s = namespace(t='x') %}{% for i in range(99) %}{% set s.t = s.t + s.t %}{% endfor %}", "too long"},
           {"{% set s = namespace(t=[]) %}{% for i in range(9999) %}{% set s.t = [s.t] %}{% endfor %}", "too deeply"},
           {"{{ " + std::string(100000, '(') + " }}", "too deeply"},
           {"{{ ms" + replace_all(std::string(100000, 'x'), "x", "|list") + " }}", "too deeply"}})
    EXPECT_THAT(refusal_of(source), HasSubstr(cause));
}

TEST(Jinja, CountsAndIndexesATextByItsCharacters) {
  EXPECT_EQ(rendered("{% set t = 'añ€z' %}{{ t | length }} {{ t[1] }}{{ t[-1] }}{{ t[-4] }} {{ t[1:3] }} {{ t[::-1] }} "
                     "{{ t | first }}{{ t | last }} {{ t[4] is defined }} {{ t[-5] is defined }} {{ '' | length }}")
                .text,
            "4 ñza ñ€ z€ña az False False 0");
}

TEST(Jinja, RepeatsInLinearTime) {
  // One copy for each repeat would move 3 TB.
  EXPECT_EQ(rendered("{{ 'a' * 600 * 99999 }}").text.size(), 59'999'400);
  EXPECT_EQ(rendered("{{ 'ab' * 5 }} {{ [1, 2] * 3 }} {{ 'c' * 0 }}{{ 'c' * -2 }}.").text,
            "ababababab [1, 2, 1, 2, 1, 2] .");
}

}  // namespace
}  // namespace scoria
