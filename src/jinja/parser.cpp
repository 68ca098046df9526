#include <algorithm>
#include <map>

#include "base/error.h"
#include "jinja/syntax.h"
#include "jinja/values.h"

namespace scoria::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokens_of(source)) {}

  Node whole() { return body({}); }

 private:
  // Counts the tree's levels, each of which will take some stack.
  class Level {
   public:
    explicit Level(Parser& parser) : parser_(parser), outer_(parser.depth_) { deepen(); }
    ~Level() { parser_.depth_ = outer_; }
    void deepen() const {
      constexpr int kDeepest = 300;
      if (++parser_.depth_ > kDeepest) refuse("line {}: it is nested too deeply", parser_.next().line);
    }

   private:
    Parser& parser_;
    int outer_;
  };

  const Token& next(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  bool sees(Words words, size_t ahead = 0) const {
    const Token& token = next(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::sign) &&
           std::ranges::count(words, token.text) > 0;
  }
  bool skips(std::string_view word) { return sees({word}) && ++at_ > 0; }
  [[noreturn]] void miss(std::string_view wanted) const {
    refuse("line {}: it has '{}' where {} should be", next().line, next().text, wanted);
  }
  void expect(std::string_view word) {
    if (!skips(word)) miss(word);
  }
  std::string take(Token::Kind kind, const char* noun) {
    if (next().kind != kind) miss(noun);
    return tokens_[at_++].text;
  }
  std::string name() { return take(Token::Kind::name, "a name"); }
  void close() { take(Token::Kind::close, "the tag's end"); }

  template <class... Children>
  Node make(Kind kind, std::string text = "", Children... children) const {
    Node node{kind, next().line, std::move(text)};
    (node.children.push_back(std::move(children)), ...);
    return node;
  }
  Node constant(Json value) const { return {.line = next().line, .value = std::move(value)}; }

  // ---- Statements ----

  // Stops before the word, among `ends`, that opens a block.
  Node body(Words ends) {
    const Level level(*this);
    Node all = make(Kind::sequence);
    while (next().kind != Token::Kind::end) {
      const Token& token = tokens_[at_++];
      if (token.kind == Token::Kind::block && sees(ends)) return all;
      if (token.kind == Token::Kind::text) {
        all.children.push_back(make(Kind::print, "", constant(token.text)));
        continue;
      }
      all.children.push_back(token.kind == Token::Kind::print ? make(Kind::print, "", expression()) : statement());
      close();
    }
    if (ends.size() > 0) miss(*ends.begin());
    return all;
  }

  Node body_until(std::string_view end) {
    close();
    Node node = body({end});
    expect(end);
    return node;
  }

  Node statement() {
    const std::string word = name();
    if (word == "if") return branches();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro();
    if (word == "generation") return make(Kind::generation, "", body_until("endgeneration"));
    if (word == "break" || word == "continue") return make(Kind::jump, word);
    refuse("line {}: the tag '{}' is not supported here", next().line, word);
  }

  Node branches() {
    const Level level(*this);
    Node node = make(Kind::choice, "", expression());
    close();
    node.children.push_back(body({"endif", "elif", "else"}));
    const std::string word = name();
    node.children.push_back(word == "elif" ? branches() : word == "else" ? body_until("endif") : make(Kind::sequence));
    return node;
  }

  std::vector<std::string> targets() {
    const bool is_bracketed = skips("(");
    std::vector<std::string> names{name()};
    while (skips(",")) names.push_back(name());
    if (is_bracketed) expect(")");
    return names;
  }

  Node loop() {
    Node node = make(Kind::loop);
    node.names = targets();
    expect("in");
    node.children.push_back(binary(0));
    node.children.push_back(skips("if") ? expression() : constant(true));
    close();
    node.children.push_back(body({"endfor", "else"}));
    node.children.push_back(name() == "else" ? body_until("endfor") : make(Kind::sequence));
    return node;
  }

  Node assignment() {
    Node node = make(Kind::set);
    node.names = targets();
    if (skips(".")) node.text = name();
    node.children.push_back(skips("=") ? tuple() : body_until("endset"));
    return node;
  }

  Node macro() {
    Node node = make(Kind::macro, name());
    expect("(");
    separated(")", [&] {
      node.names.push_back(name());
      node.children.push_back(skips("=") ? expression() : constant(undefined()));
    });
    node.children.push_back(body_until("endmacro"));
    return node;
  }

  // ---- Expressions ----

  void separated(std::string_view end, const auto& read_one) {
    while (!skips(end)) {
      read_one();
      if (!sees({end})) expect(",");
    }
  }

  Node tuple() {
    if (sees({")"})) return make(Kind::list);
    Node first = expression();
    if (!sees({","})) return first;
    Node all = make(Kind::list, "", std::move(first));
    while (skips(",") && !sees({")"})) all.children.push_back(expression());
    return all;
  }

  Node expression() {
    const Level level(*this);
    Node value = binary(0);
    if (!skips("if")) return value;
    Node node = make(Kind::choice, "", binary(0));
    node.children.push_back(std::move(value));
    node.children.push_back(skips("else") ? expression() : constant(undefined()));
    return node;
  }

  // Takes the operators that bind at least so tightly.
  Node binary(int least) {
    constexpr int kOfNot = 2;
    static const std::map<std::string, int> kBinding{{"or", 0}, {"and", 1}, {"==", 3}, {"!=", 3},  {"<", 3}, {"<=", 3},
                                                     {">", 3},  {">=", 3},  {"in", 3}, {"not", 3}, {"+", 4}, {"-", 4},
                                                     {"~", 5},  {"*", 6},   {"/", 6},  {"//", 6},  {"%", 6}, {"**", 7}};
    const Level level(*this);
    Node left = least <= kOfNot && skips("not") ? make(Kind::operation, "not", binary(kOfNot)) : filtered(unary());
    std::optional<Node> compared;  // The right side of the last comparison, which a further one has as its left.
    for (; sees({next().text}) && kBinding.contains(next().text) && kBinding.at(next().text) >= least; level.deepen()) {
      const int binding = kBinding.at(next().text);
      const bool is_negated = skips("not"), is_chained = binding == kOfNot + 1 && compared;
      if (is_negated && !sees({"in"})) miss("in");
      const std::string sign = tokens_[at_++].text;
      Node node =
          make(Kind::operation, sign, is_chained ? std::move(*compared) : std::exchange(left, {}), binary(binding + 1));
      if (binding == kOfNot + 1 && sees({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) compared = node.children[1];
      if (is_negated) node = make(Kind::operation, "not", std::move(node));
      left = is_chained ? make(Kind::operation, "and", std::move(left), std::move(node)) : std::move(node);
    }
    return left;
  }

  Node unary() {
    const Level level(*this);
    if (!sees({"-", "+"})) return with_suffixes(primary());
    const std::string sign = tokens_[at_++].text;
    return make(Kind::operation, sign, constant(0), unary());
  }

  Node primary() {
    if (next().kind == Token::Kind::constant) {
      Node node = constant(tokens_[at_++].value);
      while (node.value.is_string() && next().value.is_string())
        node.value = combined("+", node.value, tokens_[at_++].value);
      return node;
    }
    if (skips("(")) {
      Node node = tuple();
      expect(")");
      return node;
    }
    if (sees({"[", "{"})) return collection();
    const std::string word = take(Token::Kind::name, "a value");
    if (word == "none" || word == "None") return constant(nullptr);
    if (word == "true" || word == "True" || word == "false" || word == "False") return constant(word.size() == 4);
    return sees({"("}) ? with_arguments(make(Kind::call, word)) : make(Kind::name, word);
  }

  Node collection() {
    const bool is_list = tokens_[at_++].text == "[";
    Node node = make(is_list ? Kind::list : Kind::dict);
    separated(is_list ? "]" : "}", [&] {
      node.children.push_back(expression());
      if (is_list) return;
      expect(":");
      node.children.push_back(expression());
    });
    return node;
  }

  Node with_arguments(Node node) {
    if (!skips("(")) return node;
    separated(")", [&] {
      if (skips("**")) {
        node.names.emplace_back();
      } else if (sees({"="}, 1) || !node.names.empty()) {
        node.names.push_back(name());
        expect("=");
      }
      node.children.push_back(expression());
    });
    return node;
  }

  Node with_suffixes(Node node) {
    for (const Level level(*this); sees({".", "["}); level.deepen()) {
      if (skips("[")) {
        node = subscript(std::move(node));
        continue;
      }
      expect(".");
      const Json key = next().kind == Token::Kind::constant ? tokens_[at_++].value : Json(name());
      node = sees({"("}) ? with_arguments(make(Kind::method, text_of(key), std::move(node)))
                         : make(Kind::item, ".", std::move(node), constant(key));
    }
    return node;
  }

  Node subscript(Node x) {
    const auto bound = [&] { return sees({":", "]"}) ? constant(nullptr) : expression(); };
    Node node = make(Kind::item, "", std::move(x), bound());
    if (sees({":"})) node.kind = Kind::slice;
    while (node.kind == Kind::slice && node.children.size() < 4)
      node.children.push_back(skips(":") ? bound() : constant(nullptr));
    expect("]");
    return node;
  }

  Node filtered(Node node) {
    for (const Level level(*this); sees({"|", "is"}); level.deepen()) {
      const bool is_filter = tokens_[at_++].text == "|", is_negated = !is_filter && skips("not");
      node = make(is_filter ? Kind::filter : Kind::test, name(), std::move(node));
      const bool has_bare_argument = next().kind == Token::Kind::constant || sees({"[", "{"}) ||
                                     (next().kind == Token::Kind::name && !sees({"else", "or", "and", "if"}));
      if (!is_filter && has_bare_argument) node.children.push_back(with_suffixes(primary()));
      node = with_arguments(std::move(node));
      if (is_negated) node = make(Kind::operation, "not", std::move(node));
    }
    return node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).whole(); }

}  // namespace scoria::jinja
