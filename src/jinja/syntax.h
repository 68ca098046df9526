#pragma once

#include <vector>

#include "base/json.h"

namespace scoria::jinja {

struct Token {
  // A tag's words lie between `print` or `block`, and `close`.
  enum class Kind : uint8_t { text, print, block, close, name, constant, sign, end } kind;
  std::string text;
  int line;
  Json value;
};

std::vector<Token> tokens_of(std::string_view source);

// Each kind's children are given after it.
struct Node {
  enum class Kind : uint8_t {
    constant,
    name,
    list,
    dict,       // Keys and values in turn.
    item,       // x, key. With the text ".", it was written as an attribute.
    slice,      // x, start, stop, step.
    call,       // The arguments, of the function or macro in `text`.
    method,     // x, then the arguments; so too the next two.
    filter,     //
    test,       //
    operation,  // One operand or two.
    choice,     // Condition, then, else: an expression or a statement.
    sequence,
    print,
    loop,   // Items, condition, body, else. `names` are its variables.
    set,    // The value. With a `text`, that attribute of a namespace is set.
    macro,  // A default for each of `names`, then the body.
    jump,   // `text` is "break" or "continue".
    generation,
  } kind = Kind::constant;
  int line = 0;
  std::string text;
  std::vector<Node> children;
  std::vector<std::string> names;  // In a call, those of the last arguments. That of **x is empty.
  Json value;
};

Node parse(std::string_view source);

}  // namespace scoria::jinja
